//! Runs a future for Python: on the calling thread without the GIL, or a step at a time on an asyncio loop.

use std::{
    io::{Read, Write},
    os::{fd::AsRawFd, unix::net::UnixStream},
    pin::pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::Duration,
};

use chordial::{Error, failures};
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use pyo3::{IntoPyObjectExt, prelude::*, sync::PyOnceLock};

use crate::runtime::{Home, Kept};

/// How soon a blocking call notices Ctrl-C.
const SIGNAL_CHECK: Duration = Duration::from_millis(50);

pub type Object = PyResult<Py<PyAny>>;

/// What makes a call's result into an object, once the GIL is held.
type Outcome = Box<dyn FnOnce(Python) -> Object + Send>;

/// How a handle's calls are run.
#[derive(Clone, Copy)]
pub struct Mode {
    pub home: Home,
    pub is_async: bool,
}

impl Mode {
    /// The result of `call`, or a coroutine for it.
    pub fn run<T>(
        self,
        py: Python,
        call: impl Future<Output = chordial::Result<T>> + Send + 'static,
    ) -> Object
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        self.run_then(py, call, |py, value| value.into_py_any(py))
    }

    pub fn run_then<T: Send + 'static>(
        self,
        py: Python,
        call: impl Future<Output = chordial::Result<T>> + Send + 'static,
        convert: impl FnOnce(Python, T) -> Object + Send + 'static,
    ) -> Object {
        let call = failures::track(async move {
            let result = call.await.map_err(|error| (error, failures::last()));
            let outcome: Outcome = Box::new(move |py| match result {
                Ok(value) => convert(py, value),
                Err((error, request)) => Err(exception(py, &error, request)),
            });
            outcome
        });
        if !self.is_async {
            return block_on(py, self.home, call)?(py);
        }
        static DRIVE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        self.home.runtime()?;
        let pending =
            Pending { home: self.home, call: self.home.keep(Mutex::new(Some(call.boxed()))) };
        Ok(DRIVE.import(py, "chordial._loop", "drive")?.call1((pending,))?.unbind())
    }

    pub fn blocking(self) -> Mode {
        Mode { is_async: false, ..self }
    }
}

pub fn exception(py: Python, error: &Error, request: Option<String>) -> PyErr {
    let current = match error {
        Error::ConditionNotMet { current } | Error::CheckFailed { current, .. } => {
            current.map(|version| version.to_string())
        }
        _ => None,
    };
    let made = py.import("chordial.errors").and_then(|errors| {
        errors.call_method1("_of_kind", (error.kind().code(), error.to_string(), request, current))
    });
    made.map_or_else(|failure| failure, PyErr::from_value)
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

pub fn block_on<T: Send>(
    py: Python,
    home: Home,
    call: impl Future<Output = T> + Send,
) -> PyResult<T> {
    let _within = home.runtime()?.enter();
    let (mut call, waker) = (pin!(call), Waker::from(Arc::new(Unpark(thread::current()))));
    loop {
        let polled = py.detach(|| {
            let mut poll = || call.as_mut().poll(&mut Context::from_waker(&waker));
            match poll() {
                Poll::Pending => {
                    thread::park_timeout(SIGNAL_CHECK);
                    poll()
                }
                ready => ready,
            }
        });
        match polled {
            Poll::Ready(value) => return Ok(value),
            Poll::Pending => py.check_signals()?,
        }
    }
}

/// A call that asyncio has yet to finish.
#[pyclass(frozen, module = "chordial._native")]
pub struct Pending {
    home: Home,
    call: Kept<Mutex<Option<BoxFuture<'static, Outcome>>>>,
}

#[pymethods]
impl Pending {
    /// The result in a tuple, or else `None`, and `doorbell` will ring with `number`.
    fn poll(&self, py: Python, doorbell: &Doorbell, number: u64) -> PyResult<Option<(Py<PyAny>,)>> {
        let _within = self.home.runtime()?.enter();
        let waker = Waker::from(Arc::new(Ring(doorbell.0.clone(), number)));
        let polled =
            self.call.lock().as_mut().map(|call| call.poll_unpin(&mut Context::from_waker(&waker)));
        match polled {
            Some(Poll::Ready(outcome)) => Ok(Some((outcome(py)?,))),
            _ => Ok(None),
        }
    }

    /// Gives it up, unless it is done.
    fn close(&self) {
        if let Ok(runtime) = self.home.runtime() {
            let _within = runtime.enter();
            *self.call.lock() = None;
        }
    }
}

struct Bell {
    rung: Mutex<Vec<u64>>,
    ends: (UnixStream, UnixStream),
}

/// Tells one event loop which of its calls can get further, through a socket that it watches.
#[pyclass(frozen, module = "chordial._native")]
pub struct Doorbell(Arc<Bell>);

#[pymethods]
impl Doorbell {
    #[new]
    fn new() -> PyResult<Doorbell> {
        let ends = UnixStream::pair()?;
        ends.0.set_nonblocking(true)?;
        Ok(Doorbell(Arc::new(Bell { rung: Mutex::default(), ends })))
    }

    fn fileno(&self) -> i32 {
        self.0.ends.0.as_raw_fd()
    }

    fn take(&self) -> Vec<u64> {
        // The byte first, or that of a later ring could be lost.
        let _none_is_fine = (&self.0.ends.0).read(&mut [0; 64]);
        std::mem::take(&mut self.0.rung.lock())
    }
}

struct Ring(Arc<Bell>, u64);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        let Ring(bell, number) = &*self;
        let mut rung = bell.rung.lock();
        rung.push(*number);
        if rung.len() == 1 {
            let _both_ends_are_ours = (&bell.ends.1).write(&[0]);
        }
    }
}
