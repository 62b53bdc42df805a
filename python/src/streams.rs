//! Streams as iterators.

use std::sync::Arc;

use futures::{StreamExt, stream::BoxStream};
use pyo3::{
    IntoPyObjectExt,
    exceptions::{PyStopAsyncIteration, PyStopIteration},
    prelude::*,
    types::PyTuple,
};
use tokio::sync::{Mutex, watch};

use crate::{
    calls::{Mode, Object},
    runtime::Kept,
};

type Item = chordial::Result<Box<dyn FnOnce(Python) -> Object + Send>>;

#[pyclass(frozen, generic, module = "chordial")]
pub struct Stream {
    mode: Mode,
    /// Emptied when it is closed.
    items: Kept<Arc<Mutex<BoxStream<'static, Item>>>>,
    closed: watch::Sender<bool>,
}

impl Stream {
    pub fn new<T>(
        mode: Mode,
        items: impl futures::Stream<Item = chordial::Result<T>> + Send + 'static,
    ) -> Stream
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let items = items.map(|item| -> Item {
            let item = item?;
            Ok(Box::new(move |py| item.into_py_any(py)))
        });
        Stream {
            mode,
            items: mode.home.keep(Arc::new(Mutex::new(items.fuse().boxed()))),
            closed: watch::Sender::new(false),
        }
    }

    /// For one that ends only with its `node`, which is an error if the ring has shut that out.
    pub fn endless<T>(
        mode: Mode,
        node: chordial::Node,
        items: impl futures::Stream<Item = T> + Send + 'static,
    ) -> Stream
    where
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let end = futures::stream::once(async move { node.why_ended() });
        let failure = end.filter_map(async |error| {
            (!matches!(error, chordial::Error::Stopped)).then_some(Err(error))
        });
        Stream::new(mode, items.map(Ok).chain(failure))
    }

    fn next(&self, py: Python, is_async: bool) -> Object {
        let (items, mut closed) = (Arc::clone(&self.items), self.closed.subscribe());
        let next = async move {
            let mut items = items.lock().await;
            tokio::select! {
                biased;
                Ok(()) = async { closed.wait_for(|&is_closed| is_closed).await.map(drop) } => {}
                item = items.next() => return item.transpose(),
            }
            *items = futures::stream::empty().boxed();
            Ok(None)
        };
        Mode { is_async, ..self.mode }.run_then(py, next, move |py, item| match item {
            Some(item) => item(py),
            None if is_async => Err(PyStopAsyncIteration::new_err(())),
            None => Err(PyStopIteration::new_err(())),
        })
    }
}

#[pymethods]
impl Stream {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python) -> Object {
        self.next(py, false)
    }

    fn __aiter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __anext__(&self, py: Python) -> Object {
        self.next(py, true)
    }

    fn close(&self) -> PyResult<()> {
        let _within = self.mode.home.runtime()?.enter();
        self.closed.send_replace(true);
        // Otherwise whoever is waiting on it does this.
        if let Ok(mut items) = self.items.try_lock() {
            *items = futures::stream::empty().boxed();
        }
        Ok(())
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<PyTuple>) -> PyResult<()> {
        self.close()
    }

    fn __aenter__(this: &Bound<Self>) -> Object {
        let mode = Mode { is_async: true, ..this.get().mode };
        mode.run(this.py(), std::future::ready(Ok(this.clone().unbind())))
    }

    #[pyo3(signature = (*_exception))]
    fn __aexit__(&self, py: Python, _exception: &Bound<PyTuple>) -> Object {
        self.close()?;
        Mode { is_async: true, ..self.mode }.run(py, std::future::ready(Ok(false)))
    }
}
