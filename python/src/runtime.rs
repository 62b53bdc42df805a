//! The tokio runtime, of which a forked child has no thread.

use std::ops::Deref;

use parking_lot::Mutex;
use pyo3::{exceptions::PyRuntimeError, prelude::*};
use tokio::{runtime::Runtime, sync::watch};

/// The runtime of the process that made it. It is never shut down.
#[derive(Clone, Copy)]
pub struct Home {
    process: u32,
    runtime: &'static Runtime,
    /// Whether the interpreter is exiting. Each node has a receiver until it has ended.
    pub exiting: &'static watch::Sender<bool>,
}

static LATEST: Mutex<Option<Home>> = Mutex::new(None);

impl Home {
    /// This process's, if it has had need of one.
    pub fn existing() -> Option<Home> {
        LATEST.lock().filter(|home| home.is_here())
    }

    pub fn here() -> PyResult<Home> {
        let mut latest = LATEST.lock();
        match latest.filter(|home| home.is_here()) {
            Some(home) => Ok(home),
            None => Ok(*latest.insert(Home {
                process: std::process::id(),
                runtime: Box::leak(Box::new(Runtime::new()?)),
                exiting: Box::leak(Box::default()),
            })),
        }
    }

    pub fn is_here(self) -> bool {
        self.process == std::process::id()
    }

    pub fn runtime(self) -> PyResult<&'static Runtime> {
        self.is_here().then_some(self.runtime).ok_or_else(|| {
            PyRuntimeError::new_err("this node belongs to the process that this one was forked from; make a new one here")
        })
    }

    pub fn keep<T>(self, value: T) -> Kept<T> {
        Kept { home: self, value: Some(value) }
    }
}

/// Something that is dropped within its runtime, and in a forked child not at all: its locks may be held for ever there.
pub struct Kept<T> {
    home: Home,
    value: Option<T>,
}

impl<T> Deref for Kept<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("it is taken only when it is dropped")
    }
}

impl<T> Drop for Kept<T> {
    fn drop(&mut self) {
        if self.home.is_here() {
            let _within = self.home.runtime.enter();
            self.value = None;
        } else {
            std::mem::forget(self.value.take());
        }
    }
}
