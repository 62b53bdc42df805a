//! Accounts in one group. Transfers must keep their sum in every snapshot and in every watcher's view.
//!
//! Each transfer also raises a serial number, so that a lost or skipped one shows.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use chordial_core::{
    Condition, Group, GroupOp, Listing, Op, Outcome, Record, Stored, Transaction, Version, Write,
    recipes::{self, Mirror, Session},
};

use crate::apps::{App, Trouble};

const TOTAL: u64 = 1_000_000;
const ACCOUNTS: u128 = 12;
const PREFIX: &str = "bank/";
const SERIAL: &[u8] = b"bank/serial";

/// Each key's number and version.
pub(super) type Books = BTreeMap<Vec<u8>, (u64, Version)>;

#[derive(Clone)]
pub(super) struct Bank {
    pub group: Group,
    pub audit: Rc<RefCell<Audit>>,
}

#[derive(Default)]
pub(super) struct Audit {
    /// The highest serial number that anyone has read, or had acknowledged.
    serial: u64,
    pub transfers: u64,
    pub fault: Option<&'static str>,
}

fn enter<'a>(books: &mut Books, records: impl IntoIterator<Item = &'a Stored>) {
    books.extend(records.into_iter().map(|Stored { record, .. }| {
        let number = u64::from_le_bytes(*record.value().first_chunk().expect("a number"));
        (record.key().to_vec(), (number, record.version()))
    }));
}

fn serial(books: &Books) -> u64 {
    books.get(SERIAL).map_or(0, |&(serial, _)| serial)
}

fn is_balanced(books: &Books) -> bool {
    books.values().map(|&(number, _)| number).sum::<u64>() == TOTAL + serial(books)
}

impl Bank {
    pub fn new() -> Bank {
        Bank { group: Group::new(b"bank").expect("a name"), audit: Rc::default() }
    }

    fn demand(&self, holds: bool, fault: &'static str) {
        if !holds {
            self.audit.borrow_mut().fault.get_or_insert(fault);
        }
    }

    fn put(&self, key: &[u8], number: u64, size: usize) -> Record {
        let mut value = number.to_le_bytes().to_vec();
        value.resize(size, 0);
        self.group.record(key, &value)
    }

    fn commit(&self, writes: impl IntoIterator<Item = (Vec<u8>, Option<Stored>, Condition)>) -> Op {
        let writes = writes
            .into_iter()
            .map(|(key, stored, condition)| (self.group.id(&key), Write::new(stored, condition)));
        let group = self.group.name().clone();
        GroupOp::Commit(Transaction { group, checks: Vec::new(), writes: writes.collect() }).into()
    }

    pub fn opening(&self) -> Op {
        let put = |key: &[u8], number| {
            (
                key.to_vec(),
                Some(Stored { record: self.put(key, number, 8), ttl: None }),
                Condition::Always,
            )
        };
        self.commit([put(b"bank/0", TOTAL), put(SERIAL, 0)])
    }

    /// Reads the books, in pages that other tellers' transfers fall between.
    pub async fn read(&self, app: &App) -> Result<Books, Trouble> {
        let known = self.audit.borrow().serial;
        let limit = (app.nonce().is_multiple_of(2)).then_some(5);
        let mut listing = Listing { prefix: PREFIX.into(), after: None, limit, values: true };
        let mut books = Books::new();
        loop {
            let page = recipes::page(app, &self.group, listing.clone()).await?;
            enter(&mut books, &page.records);
            listing.after = page.next();
            if listing.after.is_none() {
                break;
            }
        }
        self.demand(is_balanced(&books), "a snapshot has the wrong sum");
        self.demand(serial(&books) >= known, "a snapshot is older than one before it");
        self.saw(serial(&books));
        Ok(books)
    }

    fn saw(&self, serial: u64) {
        let mut audit = self.audit.borrow_mut();
        audit.serial = audit.serial.max(serial);
    }

    pub async fn teller(self, app: App) {
        loop {
            if let Ok(books) = self.read(&app).await {
                self.transfer(&app, &books).await;
            }
            app.sleep(Duration::from_millis((app.nonce() % 40) as u64)).await;
        }
    }

    async fn transfer(&self, app: &App, books: &Books) {
        let funded: Vec<_> = books.iter().filter(|(key, _)| *key != SERIAL).collect();
        let Some(&(from, &(balance, _))) = funded.get(app.nonce() as usize % funded.len().max(1))
        else {
            return;
        };
        let to = format!("{PREFIX}{}", app.nonce() % ACCOUNTS).into_bytes();
        if to == *from {
            return;
        }
        let amount = if app.nonce().is_multiple_of(4) { balance } else { balance.div_ceil(2) };
        // Watchers have to fetch a large change.
        let size = if app.nonce().is_multiple_of(100) { 20_000 } else { 8 };
        let set = |key: &[u8], number: u64| {
            let stored =
                (number > 0).then(|| Stored { record: self.put(key, number, size), ttl: None });
            let unchanged = books
                .get(key)
                .map_or(Condition::Absent, |&(_, version)| Condition::Version(version));
            (key.to_vec(), stored, unchanged)
        };
        let next = serial(books) + 1;
        let mut writes = vec![
            set(from, balance - amount),
            set(&to, books.get(&to).map_or(0, |old| old.0) + amount),
            set(SERIAL, next),
        ];
        // Keys outside the prefix, which expire, must disturb nobody.
        if app.nonce().is_multiple_of(10) {
            let key = format!("note/{}", next % 7).into_bytes();
            let ttl = Some(Duration::from_millis(1 + (app.nonce() % 1000) as u64));
            writes.push((
                key.clone(),
                Some(Stored { record: self.put(&key, 0, 8), ttl }),
                Condition::Always,
            ));
        }
        if let Ok(Outcome::Written { .. }) =
            app.request(self.group.head(), self.commit(writes)).await
        {
            self.audit.borrow_mut().transfers += 1;
            self.saw(next);
        }
    }

    /// Keeps `view` from a watch alone.
    pub async fn watcher(self, app: App, view: Rc<RefCell<Books>>) {
        let mut mirror = loop {
            match Mirror::start(app.clone(), self.group.clone(), PREFIX.into()).await {
                Ok(mirror) => break mirror,
                Err(_) => app.sleep(Duration::from_millis(50)).await,
            }
        };
        while let Some(changes) = mirror.next().await {
            let mut view = view.borrow_mut();
            let (was_empty, before) = (view.is_empty(), serial(&view));
            for key in &changes.deleted {
                view.remove(&key[..]);
            }
            enter(&mut view, &changes.put);
            let step = u64::from(!changes.put.is_empty());
            self.demand(is_balanced(&view), "a watcher's view has the wrong sum");
            self.demand(serial(&view) >= before, "a watcher went back in time");
            self.demand(
                was_empty || changes.missed || serial(&view) == before + step,
                "a watcher skipped a change and was not told",
            );
            self.saw(serial(&view));
        }
    }
}
