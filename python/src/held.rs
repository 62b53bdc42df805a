//! Locks and announcements as context managers.

use std::{sync::Arc, time::Duration};

use chordial::{Announcement, Lock};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use pyo3::{prelude::*, types::PyTuple};

use crate::{
    calls::{Mode, Object},
    runtime::Kept,
    values::invalid,
};

/// Between the looks of a call that waits for a loss. Each is at the clock, which is what says so.
const VIGIL: Duration = Duration::from_millis(10);

pub enum Claim {
    Lock(Lock),
    Announcement(Announcement),
}

impl Claim {
    fn is_held(&self) -> bool {
        match self {
            Claim::Lock(lock) => lock.is_held(),
            Claim::Announcement(announcement) => announcement.is_live(),
        }
    }
}

#[pyclass(frozen, module = "chordial")]
pub struct Held {
    mode: Mode,
    taking: Kept<Mutex<Option<BoxFuture<'static, chordial::Result<Claim>>>>>,
    claim: Kept<Arc<Mutex<Option<Claim>>>>,
}

impl Held {
    pub fn new(mode: Mode, taking: BoxFuture<'static, chordial::Result<Claim>>) -> Held {
        Held {
            mode,
            taking: mode.home.keep(Mutex::new(Some(taking))),
            claim: mode.home.keep(Arc::default()),
        }
    }

    fn enter(this: Bound<Self>, is_async: bool) -> Object {
        let (py, held) = (this.py(), this.get());
        let taking = held
            .taking
            .lock()
            .take()
            .ok_or_else(|| invalid("a lock or an announcement is entered only once"))?;
        let (mode, this) = (Mode { is_async, ..held.mode }, this.clone().unbind());
        mode.run_then(py, taking, |_, claim| {
            *this.get().claim.lock() = Some(claim);
            Ok(this.into_any())
        })
    }

    fn exit(&self, py: Python, is_async: bool) -> Object {
        self.mode.home.runtime()?;
        let claim = self.claim.lock().take();
        Mode { is_async, ..self.mode }.run(py, async {
            let _it_expires_otherwise = match claim {
                Some(Claim::Lock(lock)) => lock.release().await,
                Some(Claim::Announcement(announcement)) => announcement.withdraw().await,
                None => Ok(()),
            };
            Ok(false)
        })
    }
}

#[pymethods]
impl Held {
    #[getter]
    fn fence(&self) -> Option<String> {
        match &*self.claim.lock() {
            Some(Claim::Lock(lock)) => Some(lock.fence().to_string()),
            _ => None,
        }
    }

    #[getter]
    fn is_held(&self) -> bool {
        self.mode.home.is_here() && self.claim.lock().as_ref().is_some_and(Claim::is_held)
    }

    fn lost(&self, py: Python) -> Object {
        let claim = Arc::clone(&self.claim);
        self.mode.run(py, async move {
            while claim.lock().as_ref().is_some_and(Claim::is_held) {
                tokio::time::sleep(VIGIL).await;
            }
            Ok(None::<bool>)
        })
    }

    fn __enter__(this: Bound<Self>) -> Object {
        Held::enter(this, false)
    }

    fn __aenter__(this: Bound<Self>) -> Object {
        Held::enter(this, true)
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python, _exception: &Bound<PyTuple>) -> Object {
        self.exit(py, false)
    }

    #[pyo3(signature = (*_exception))]
    fn __aexit__(&self, py: Python, _exception: &Bound<PyTuple>) -> Object {
        self.exit(py, true)
    }
}
