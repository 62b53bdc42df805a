//! A peer or a client, in its blocking and its asyncio form.

use std::{path::PathBuf, time::Duration};

use chordial::{Builder, Error, Settings};
use futures::{FutureExt, StreamExt, TryStreamExt};
use pyo3::{
    IntoPyObjectExt,
    exceptions::PyTypeError,
    prelude::*,
    types::{PyDict, PyTuple},
};

use crate::{
    calls::{Mode, Object, block_on, exception},
    group::Group,
    held::{Claim, Held},
    keys::Keys,
    runtime::Home,
    streams::Stream,
    values::{Call, Data, Entry, Leader, Time, Trace, Written, collect, from_json, invalid},
};

/// How long the interpreter's exit waits for open nodes to hand their data over.
const AT_EXIT: Duration = Duration::from_secs(10);

#[pyfunction]
pub fn stop_all(py: Python) -> PyResult<()> {
    let Some(home) = Home::existing() else { return Ok(()) };
    block_on(py, home, async {
        home.exiting.send_replace(true);
        let _the_rest_is_a_crash = tokio::time::timeout(AT_EXIT, home.exiting.closed()).await;
        home.exiting.send_replace(false);
    })
}

/// All that the two forms share.
#[pyclass(frozen, subclass, extends = Keys, module = "chordial._native")]
pub struct Handle;

fn builder(py: Python, options: Option<&Bound<PyDict>>) -> PyResult<(Builder, Option<Duration>)> {
    let (mut builder, mut ticket, mut is_client, mut timeout) =
        (chordial::Node::builder(), None, false, None);
    for (name, value) in
        options.into_iter().flat_map(|options| options.iter()).filter(|(_, value)| !value.is_none())
    {
        let addresses = || {
            collect::<String>(&value)?
                .iter()
                .map(|text| text.parse().map_err(invalid))
                .collect::<PyResult<Vec<_>>>()
        };
        match name.extract::<String>()?.as_str() {
            "join" => {
                ticket = Some(
                    value
                        .extract::<String>()?
                        .parse()
                        .map_err(|error| exception(py, &Error::Ticket(error), None))?,
                );
            }
            "client" => is_client = value.extract()?,
            "timeout" => timeout = Some(value.extract::<Time>()?.0),
            "data" => builder = builder.data(value.extract::<PathBuf>()?),
            "listen" => builder = addresses()?.into_iter().fold(builder, Builder::listen),
            "announce" => builder = addresses()?.into_iter().fold(builder, Builder::announce),
            "name" => builder = builder.name(value.extract::<String>()?),
            "zone" => builder = builder.zone(value.extract::<String>()?),
            "weight" => builder = builder.weight(value.extract()?),
            "capacity" => builder = builder.capacity(value.extract()?),
            "forget_after" => builder = builder.forget_after(value.extract::<Time>()?.0),
            "found_if_new" if value.extract()? => builder = builder.found_if_new(),
            "never_found" if value.extract()? => builder = builder.never_found(),
            "found_if_new" | "never_found" => {}
            "replicas" => {
                let (replicas, default) = (value.extract::<u8>()?.into(), Settings::default());
                builder = builder.settings(Settings {
                    replicas,
                    successors: default.successors.max(2 * replicas),
                    ..default
                });
            }
            other => {
                return Err(PyTypeError::new_err(format!("a node has no option {other:?}")));
            }
        }
    }
    let builder = timeout.into_iter().fold(builder, Builder::join_timeout);
    match (ticket, is_client) {
        (Some(ticket), true) => Ok((builder.client(ticket), timeout)),
        (Some(ticket), false) => Ok((builder.join(ticket), timeout)),
        (None, true) => Err(invalid("a client needs `join`, the ticket of its ring")),
        (None, false) => Ok((builder, timeout)),
    }
}

impl Handle {
    fn start(
        py: Python,
        options: Option<&Bound<PyDict>>,
        is_async: bool,
    ) -> PyResult<PyClassInitializer<Handle>> {
        let ((builder, timeout), home) = (builder(py, options)?, Home::here()?);
        let starting =
            async { if is_async { builder.launch().await } else { builder.start().await } };
        let node = block_on(py, home, starting)?.map_err(|error| exception(py, &error, None))?;
        let node = timeout.map(|timeout| node.with_timeout(timeout)).unwrap_or(node);
        let (mut signal, until_ended) = (home.exiting.subscribe(), home.exiting.subscribe());
        let stopping =
            node.stop_on(async move { signal.wait_for(|&is_exiting| is_exiting).await.map(drop) });
        home.runtime()?.spawn(stopping.map(|()| drop(until_ended)));
        let keys = Keys::new(Mode { home, is_async }, node, None);
        Ok(PyClassInitializer::from(keys).add_subclass(Handle))
    }
}

fn parts(this: &Bound<Handle>) -> PyResult<(Mode, chordial::Node)> {
    let keys = this.as_super().get();
    Ok((keys.mode, keys.scope()?.node))
}

/// Each result, with an exception in the place of one that has failed.
fn each<T: for<'py> IntoPyObject<'py>>(py: Python, results: Vec<chordial::Result<T>>) -> Object {
    let object = |result: chordial::Result<T>| match result {
        Ok(value) => value.into_py_any(py),
        Err(error) => exception(py, &error, None).into_py_any(py),
    };
    results.into_iter().map(object).collect::<PyResult<Vec<_>>>()?.into_py_any(py)
}

#[pymethods]
impl Handle {
    #[getter]
    fn ticket(this: &Bound<Self>) -> PyResult<String> {
        Ok(parts(this)?.1.ticket().to_string())
    }

    #[getter]
    fn name(this: &Bound<Self>) -> PyResult<String> {
        Ok(parts(this)?.1.member().name.clone())
    }

    fn get_many(this: &Bound<Self>, keys: &Bound<PyAny>) -> Object {
        let ((mode, node), keys) = (parts(this)?, collect::<Data>(keys)?);
        mode.run(this.py(), async move {
            node.get_many(keys)
                .await
                .into_iter()
                .map(|entry| Ok(entry?.map(Entry)))
                .collect::<chordial::Result<Vec<_>>>()
        })
    }

    fn put_many(this: &Bound<Self>, pairs: &Bound<PyAny>) -> Object {
        let pairs = if pairs.hasattr("items")? { &pairs.call_method0("items")? } else { pairs };
        let ((mode, node), pairs) = (parts(this)?, collect::<(Data, Data)>(pairs)?);
        let puts = async move {
            Ok(node.put_many(pairs).await.into_iter().map(|put| put.map(Written::from)).collect())
        };
        mode.run_then(this.py(), puts, each)
    }

    fn watch(this: &Bound<Self>, key: Data) -> Object {
        this.as_super().get().watch_one(this.py(), key)
    }

    fn group(this: &Bound<Self>, name: Data) -> PyResult<Py<Group>> {
        let (mode, node) = parts(this)?;
        let group = node.group(name);
        Py::new(
            this.py(),
            PyClassInitializer::from(Keys::new(mode, node, Some(group))).add_subclass(Group),
        )
    }

    #[pyo3(signature = (prefix = Data::default()))]
    fn groups(this: &Bound<Self>, prefix: Data) -> PyResult<Stream> {
        let (mode, node) = parts(this)?;
        Ok(Stream::new(mode, node.groups(prefix).map_ok(Vec::from)))
    }

    #[pyo3(signature = (name, *, value = None, ttl = None, timeout = None))]
    fn lock(
        this: &Bound<Self>,
        name: Data,
        value: Option<Data>,
        ttl: Option<Time>,
        timeout: Option<Time>,
    ) -> PyResult<Held> {
        let (mode, node) = parts(this)?;
        let campaign =
            value.map_or_else(|| node.lock(&name), |value| node.election(&name).campaign(value));
        let campaign = ttl.into_iter().fold(campaign, |campaign, ttl| campaign.ttl(ttl.0));
        let campaign =
            timeout.into_iter().fold(campaign, |campaign, time| campaign.timeout(time.0));
        Ok(Held::new(mode, async { campaign.await.map(Claim::Lock) }.boxed()))
    }

    fn leader(this: &Bound<Self>, name: Data) -> Object {
        let (mode, node) = parts(this)?;
        mode.run(
            this.py(),
            async move { Ok(node.election(name).leader().await?.map(Leader::from)) },
        )
    }

    fn call(this: &Bound<Self>, key: Data, payload: Data) -> Object {
        let (mode, node) = parts(this)?;
        mode.run(this.py(), async move { node.call(key, payload.0).await.map(Vec::from) })
    }

    fn calls(this: &Bound<Self>) -> PyResult<Stream> {
        let (mode, node) = parts(this)?;
        let calls = node.calls().map(move |call| Call::new(mode, call));
        Ok(Stream::endless(mode, node, calls))
    }

    fn trace(this: &Bound<Self>, key: Data) -> Object {
        let (mode, node) = parts(this)?;
        mode.run(this.py(), async move {
            Ok(Trace {
                trace: node.trace(&key).await?,
                key: key.0,
                mode,
                node: mode.home.keep(node),
            })
        })
    }

    fn peers(this: &Bound<Self>) -> Object {
        let (mode, node) = parts(this)?;
        mode.run_then(
            this.py(),
            async move { Ok(serde_json::json!(node.ring().await?.peers())) },
            from_json,
        )
    }

    #[pyo3(signature = (timeout = Time(Duration::from_secs(60))))]
    fn settled(this: &Bound<Self>, timeout: Time) -> Object {
        let (mode, node) = parts(this)?;
        mode.run(this.py(), async move { node.settled(timeout.0).await.map(|_| None::<bool>) })
    }

    fn stop(this: &Bound<Self>) -> Object {
        let (mode, node) = parts(this)?;
        mode.run(this.py(), async move { node.stop().await.map(|()| None::<bool>) })
    }

    fn leave(this: &Bound<Self>) -> Object {
        let (mode, node) = parts(this)?;
        mode.run(this.py(), async move { node.leave().await.map(|()| None::<bool>) })
    }

    fn abort(this: &Bound<Self>) -> Object {
        let (mode, node) = parts(this)?;
        mode.run(this.py(), async move {
            node.abort().await;
            Ok(None::<bool>)
        })
    }
}

#[pyclass(frozen, extends = Handle, module = "chordial")]
pub struct Node;

#[pymethods]
impl Node {
    #[new]
    #[pyo3(signature = (**options))]
    fn new(py: Python, options: Option<&Bound<PyDict>>) -> PyResult<PyClassInitializer<Node>> {
        Ok(Handle::start(py, options, false)?.add_subclass(Node))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(this: &Bound<Self>, _exception: &Bound<PyTuple>) -> Object {
        Handle::stop(this.as_super())
    }
}

#[pyclass(frozen, extends = Handle, module = "chordial")]
pub struct AsyncNode;

#[pymethods]
impl AsyncNode {
    #[new]
    #[pyo3(signature = (**options))]
    fn new(py: Python, options: Option<&Bound<PyDict>>) -> PyResult<PyClassInitializer<AsyncNode>> {
        Ok(Handle::start(py, options, true)?.add_subclass(AsyncNode))
    }

    fn __aenter__(this: &Bound<Self>) -> Object {
        let (py, (mode, node)) = (this.py(), parts(this.as_super())?);
        let joined = mode.run(py, async move { node.joined().await.map(|()| None::<bool>) })?;
        Ok(py.import("chordial._loop")?.call_method1("enter", (this, joined))?.unbind())
    }

    #[pyo3(signature = (*_exception))]
    fn __aexit__(this: &Bound<Self>, _exception: &Bound<PyTuple>) -> Object {
        Handle::stop(this.as_super())
    }
}
