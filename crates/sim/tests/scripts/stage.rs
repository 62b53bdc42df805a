//! The commands of a script. Every message takes 1 ms, and a disk next to no time.
//!
//! | Command | |
//! |---|---|
//! | `settings [textbook] [replicas=N] [successors=N] [repair=TIME] [scrub=TIME]` | Before `ring` |
//! | `ring [memory] a=20 b=60 …` | Settled peers, each with one position, given as two hex digits |
//! | `follow KIND… [range=ID]…` | The kinds of message to show; also `views` and `lists` |
//! | `recap` | Shows all the views and lists that are followed |
//! | `join d=80`; `leave`, `stop`, `kill`, `unplug`, `restart` `PEER…` | `kill` ends a process, `unplug` a machine |
//! | `split PEER…`, `cut PEER PEER`, `heal`, `forget PEER…` | `cut` parts just two. `forget` gives up all but these |
//! | `backup PEER`, `restore PEER` | Its data folder |
//! | `put PEER KEY VALUE [ttl=TIME]`, `get`, `delete PEER KEY`, `lookup PEER ID` | Run until they end |
//! | `run TIME`, `settle` | Let time pass |

use std::{collections::BTreeMap, error::Error, time::Duration};

use chordial_core::{
    Condition, Id, Op, Outcome, Output, Positions, Record, Routing, Settings, Stored, Write,
    report::Detail,
};
use chordial_sim::{Crash, Folder, Host, HostSpec, Latency, Network, World};
use goldenscript::{Block, Command, Context, Runner};
use itertools::Itertools;

use crate::transcript::Transcript;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const PATIENCE: Duration = Duration::from_secs(120);
const TIMEOUT: Duration = Duration::from_secs(10);

/// A command, with its plain arguments apart from those of the form `name=value`.
pub struct Line {
    name: String,
    words: Vec<String>,
    options: Vec<(String, String)>,
}

impl TryFrom<&Command> for Line {
    type Error = Box<dyn Error>;

    fn try_from(command: &Command) -> Result<Line> {
        let (mut words, mut options) = (Vec::new(), Vec::new());
        let mut args = command.consume_args();
        while let Some(word) = args.next_pos() {
            words.push(word.to_owned());
        }
        while let Some((name, value)) = args.next_key() {
            options.push((name.to_owned(), value.to_owned()));
        }
        Ok(Line { name: command.name.clone(), words, options })
    }
}

fn id(digits: &str) -> Result<Id> {
    Ok(Id::from(u128::from(u8::from_str_radix(digits, 16)?) << 120))
}

pub struct Stage {
    world: World,
    disk: Option<Duration>,
    backups: BTreeMap<Host, Folder>,
    transcript: Transcript,
}

impl Runner for Stage {
    type Command = Line;

    fn start_block(&mut self, _: &Block) -> Result<String> {
        self.transcript.start = self.world.now();
        Ok(String::new())
    }

    fn run(&mut self, line: &Line, _: &Context) -> Result<String> {
        let words = line.words.iter().map(String::as_str).collect_vec();
        match (&*line.name, &words[..]) {
            ("settings", flags) => self.set(flags, &line.options)?,
            ("ring", flags) => self.build_ring(flags, &line.options)?,
            ("follow", _) => {
                self.transcript.kinds = line.words.clone();
                self.transcript.ids =
                    line.options.iter().map(|(_, digits)| id(digits)).try_collect()?;
                self.transcript.catch_up(&self.world);
            }
            ("recap", []) => self.transcript.recap(&mut self.world),
            ("join", []) => self.join(&line.options)?,
            ("split", names) => {
                let (these, all) = (self.hosts(names)?, self.transcript.names.keys().copied());
                self.world
                    .network
                    .split(&these, &all.filter(|host| !these.contains(host)).collect_vec());
            }
            ("cut", [a, b]) => self.world.network.split(&[self.host(a)?], &[self.host(b)?]),
            ("heal", []) => self.world.network.heal(),
            ("forget", names) => _ = self.world.forget_missing(&self.hosts(names)?),
            ("put", [name, key, value]) => {
                let ttl = line.options.first().map(|(_, time)| humantime::parse_duration(time));
                let record = Record::new(key.as_bytes(), value.as_bytes());
                self.write(name, key, Some(Stored { record, ttl: ttl.transpose()? }))?;
            }
            ("delete", [name, key]) => self.write(name, key, None)?,
            ("get", [name, key]) => self.request(name, key, Op::Get)?,
            ("lookup", [name, digits]) => {
                let (host, target) = (self.host(name)?, id(digits)?);
                self.world.with(host, |core, now| core.look_up(now, target, None, true));
                self.play_until_answered()?;
            }
            ("run", [time]) => self.play(humantime::parse_duration(time)?),
            ("settle", []) => self.settle()?,
            (action, names) => {
                self.hosts(names)?.into_iter().try_for_each(|host| self.act(action, host))?;
            }
        }
        self.observe();
        Ok(self.transcript.take())
    }
}

impl Stage {
    pub fn new() -> Stage {
        let settings = Settings { positions: 1, ..Settings::default() };
        Stage {
            world: World::new(1, settings, Network::new(Latency::Fixed(Duration::from_millis(1)))),
            disk: Some(Duration::from_micros(1)),
            backups: BTreeMap::new(),
            transcript: Transcript::default(),
        }
    }

    fn host(&self, name: &str) -> Result<Host> {
        let found = self.transcript.names.iter().find(|&(_, known)| known == name);
        Ok(*found.ok_or(format!("there is no peer {name}"))?.0)
    }

    fn hosts(&self, names: &[&str]) -> Result<Vec<Host>> {
        names.iter().map(|name| self.host(name)).collect()
    }

    fn set(&mut self, flags: &[&str], options: &[(String, String)]) -> Result {
        let World { settings, timings, .. } = &mut self.world;
        if flags.contains(&"textbook") {
            settings.routing = Routing::Textbook;
        }
        for (name, value) in options {
            match &**name {
                "replicas" => settings.replicas = value.parse()?,
                "successors" => settings.successors = value.parse()?,
                "repair" => settings.repair_delay = humantime::parse_duration(value)?,
                "scrub" => timings.scrub = humantime::parse_duration(value)?,
                _ => return Err(format!("there is no setting {name}").into()),
            }
        }
        Ok(())
    }

    /// A founder's position is random, so it leaves once the others have joined.
    fn build_ring(&mut self, flags: &[&str], peers: &[(String, String)]) -> Result {
        self.disk.take_if(|_| flags.contains(&"memory"));
        let founder = self.world.found(HostSpec::default());
        self.transcript.names.insert(founder, "founder".into());
        self.join(peers)?;
        self.world.run_for(TIMEOUT);
        self.world.with(founder, |core, now| core.leave(now));
        // Long enough for views to coalesce, and for textbook fingers to be looked up again.
        self.world.run_for(Duration::from_secs(50));
        self.world.outputs.clear();
        self.settle()?;
        self.transcript.start = self.world.now();
        Ok(())
    }

    fn join(&mut self, peers: &[(String, String)]) -> Result {
        let contact = self.world.members()[0];
        for (name, digits) in peers {
            let positions = Positions::At(vec![id(digits)?]);
            let host = self
                .world
                .join(HostSpec { disk: self.disk, positions, ..HostSpec::default() }, &[contact]);
            self.transcript.names.insert(host, name.clone());
        }
        Ok(())
    }

    fn act(&mut self, action: &str, host: Host) -> Result {
        match action {
            "leave" => _ = self.world.with(host, |core, now| core.leave(now)),
            "stop" => _ = self.world.with(host, |core, now| core.stop(now)),
            "kill" => self.world.crash(host, Crash::Process),
            "unplug" => self.world.crash(host, Crash::Machine),
            "restart" => {
                if let Err(error) = self.world.try_restart(host) {
                    self.transcript.say(&self.world, host, &format!("does not start: {error}"));
                }
            }
            "backup" => _ = self.backups.insert(host, self.world.copy_folder(host)),
            "restore" => self.world.put_folder(host, self.backups[&host].clone()),
            _ => return Err(format!("there is no command {action} with these arguments").into()),
        }
        Ok(())
    }

    fn write(&mut self, name: &str, key: &str, stored: Option<Stored>) -> Result {
        self.request(name, key, Op::Write(Write::new(stored, Condition::Always)))
    }

    fn request(&mut self, name: &str, key: &str, op: Op) -> Result {
        let target = Id::of(key.as_bytes());
        self.world.with(self.host(name)?, |core, now| core.request(now, target, op, TIMEOUT));
        self.play_until_answered()
    }

    fn play(&mut self, time: Duration) {
        let limit = self.world.now() + time;
        self.observe();
        while self.world.step(limit) {
            self.observe();
        }
    }

    fn play_until_answered(&mut self) -> Result {
        let limit = self.world.now() + PATIENCE;
        while !self.observe() {
            if !self.world.step(limit) {
                return Err("no answer came".into());
            }
        }
        Ok(())
    }

    fn settle(&mut self) -> Result {
        let limit = self.world.now() + PATIENCE;
        loop {
            self.play(Duration::from_millis(20));
            match self.world.survey(Detail::Ranges).faults().next() {
                None => return Ok(()),
                Some(fault) if self.world.now() > limit => return Err(format!("{fault:?}").into()),
                Some(_) => {}
            }
        }
    }

    /// Writes down what has happened, and says whether a request or a lookup has ended.
    fn observe(&mut self) -> bool {
        self.transcript.observe(&mut self.world);
        let mut answered = false;
        while let Some((host, output)) = self.world.outputs.pop_front() {
            answered |= matches!(output, Output::Done(..) | Output::LookedUp(..));
            if let Some(text) = describe(output) {
                self.transcript.say(&self.world, host, &text);
            }
        }
        answered
    }
}

fn describe(output: Output) -> Option<String> {
    let text = |value| format!("{:?}", String::from_utf8_lossy(value));
    Some(match output {
        Output::Done(_, Ok(Outcome::Written { version, copies })) => {
            format!("has written {version:?} on {copies} copies")
        }
        Output::Done(_, Ok(Outcome::Value(None))) => "reads no value".into(),
        Output::Done(_, Ok(Outcome::Value(Some(Stored { ref record, .. })))) => {
            let values = [record.value()].into_iter().chain(record.conflicts());
            format!("reads {}", values.map(text).join(" in conflict with "))
        }
        Output::Done(_, Err(failure)) => format!("fails: {failure:?}"),
        Output::LookedUp(_, Some(found)) => {
            let hop = |hop: &chordial_core::Hop| match &hop.timed_out[..] {
                [] => format!("{} by {:?}", hop.to, hop.by),
                tried => format!("{} by {:?} after {tried:?}", hop.to, hop.by),
            };
            format!("finds {}: {}", found.owner, found.path.iter().map(hop).join(", then "))
        }
        Output::Joined => "has joined".into(),
        Output::Departed => "exits".into(),
        Output::Outdated => "is shut out, and exits".into(),
        Output::LastPeer => "is the last peer, and stays".into(),
        _ => return None,
    })
}
