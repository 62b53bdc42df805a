//! What Python gives, and what it gets.

use std::time::Duration;

use chordial::{Bytes, Condition};
use parking_lot::Mutex;
use pyo3::{
    IntoPyObjectExt,
    exceptions::PyTypeError,
    prelude::*,
    pybacked::{PyBackedBytes, PyBackedStr},
};

use crate::{
    calls::{Mode, Object, exception},
    runtime::Kept,
};

pyo3::import_exception!(chordial.errors, InvalidInput);

/// Bytes, or text that stands for its UTF-8.
#[derive(Default)]
pub struct Data(pub Vec<u8>);

impl FromPyObject<'_, '_> for Data {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Data> {
        if object.is_instance_of::<pyo3::types::PyString>() {
            return Ok(Data(object.extract::<PyBackedStr>()?.as_bytes().to_vec()));
        }
        let bytes = object.extract::<PyBackedBytes>();
        bytes
            .map(|bytes| Data(bytes.to_vec()))
            .map_err(|_| PyTypeError::new_err("expected str or bytes"))
    }
}

impl AsRef<[u8]> for Data {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Seconds, or a `timedelta`.
pub struct Time(pub Duration);

impl FromPyObject<'_, '_> for Time {
    type Error = PyErr;

    fn extract(object: Borrowed<PyAny>) -> PyResult<Time> {
        match object.extract::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds)
                .map(Time)
                .map_err(|_| invalid(format!("{seconds} seconds is no length of time"))),
            Err(_) if object.is_instance_of::<pyo3::types::PyDelta>() => object.extract().map(Time),
            Err(_) => Err(PyTypeError::new_err("expected seconds or a timedelta")),
        }
    }
}

pub fn invalid(cause: impl ToString) -> PyErr {
    InvalidInput::new_err(cause.to_string())
}

/// The items of a list or the like. Text would pass for one of its letters.
pub fn collect<T: for<'py> FromPyObjectOwned<'py>>(iterable: &Bound<PyAny>) -> PyResult<Vec<T>> {
    if iterable.extract::<Data>().is_ok() {
        return Err(PyTypeError::new_err("expected a list, not one item"));
    }
    iterable.try_iter()?.map(|item| item?.extract().map_err(Into::into)).collect()
}

/// Such as `Leader(value=b'', fence='1')`.
fn repr(object: &Bound<PyAny>, fields: &[&str]) -> PyResult<String> {
    let field = |&name: &&str| Ok(format!("{name}={}", object.getattr(name)?.repr()?));
    let fields = fields.iter().map(field).collect::<PyResult<Vec<_>>>()?;
    Ok(format!("{}({})", object.get_type().name()?, fields.join(", ")))
}

pub fn condition(if_absent: bool, if_version: Option<&str>) -> PyResult<Condition> {
    match (if_absent, if_version) {
        (false, None) => Ok(Condition::Always),
        (true, None) => Ok(Condition::Absent),
        (false, Some(version)) => version.parse().map(Condition::Version).map_err(invalid),
        (true, Some(_)) => Err(invalid("give only one of if_absent and if_version")),
    }
}

/// What the command line prints with `--json`, as dictionaries and lists.
pub fn from_json(py: Python, json: serde_json::Value) -> Object {
    Ok(py.import("json")?.call_method1("loads", (json.to_string(),))?.unbind())
}

#[pyclass(frozen, eq, module = "chordial")]
#[derive(Clone, PartialEq)]
pub struct Entry(pub chordial::Entry);

#[pymethods]
impl Entry {
    #[new]
    #[pyo3(signature = (key, value, version, ttl = None, conflicts = Vec::new()))]
    fn new(
        key: Data,
        value: Data,
        version: &str,
        ttl: Option<Time>,
        conflicts: Vec<Data>,
    ) -> PyResult<Entry> {
        let mut entry = chordial::Entry::new(key.0, value.0, version.parse().map_err(invalid)?);
        entry.ttl = ttl.map(|ttl| ttl.0);
        entry.conflicts = conflicts.into_iter().map(|conflict| conflict.0.into()).collect();
        Ok(Entry(entry))
    }

    /// For `pickle` and `copy`.
    fn __getnewargs__(&self, py: Python) -> Object {
        (self.key(), self.value(), self.version(), self.ttl(), self.conflicts()).into_py_any(py)
    }

    #[getter]
    fn key(&self) -> &[u8] {
        &self.0.key
    }

    #[getter]
    fn value(&self) -> &[u8] {
        &self.0.value
    }

    #[getter]
    fn version(&self) -> String {
        self.0.version.to_string()
    }

    #[getter]
    fn ttl(&self) -> Option<f64> {
        self.0.ttl.map(|ttl| ttl.as_secs_f64())
    }

    #[getter]
    fn conflicts(&self) -> Vec<&[u8]> {
        self.0.conflicts.iter().map(Bytes::as_ref).collect()
    }

    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        repr(this, &["key", "value", "version"])
    }
}

#[pyclass(frozen, get_all, module = "chordial")]
pub struct Written {
    version: String,
    copies: usize,
}

impl From<chordial::Written> for Written {
    fn from(written: chordial::Written) -> Written {
        Written { version: written.version.to_string(), copies: written.copies }
    }
}

#[pymethods]
impl Written {
    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        repr(this, &["version", "copies"])
    }
}

#[pyclass(frozen, get_all, module = "chordial")]
pub struct Change {
    entry: Option<Entry>,
    missed: bool,
    stale: bool,
}

#[pymethods]
impl Change {
    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        repr(this, &["entry", "missed", "stale"])
    }
}

impl From<chordial::Change> for Change {
    fn from(change: chordial::Change) -> Change {
        Change { entry: change.entry.map(Entry), missed: change.missed, stale: change.stale }
    }
}

#[pyclass(frozen, get_all, module = "chordial")]
pub struct GroupChange {
    version: String,
    put: Vec<Entry>,
    deleted: Vec<Vec<u8>>,
    missed: bool,
    stale: bool,
    more: bool,
}

#[pymethods]
impl GroupChange {
    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        repr(this, &["version", "put", "deleted", "missed", "stale", "more"])
    }
}

impl From<chordial::GroupChange> for GroupChange {
    fn from(change: chordial::GroupChange) -> GroupChange {
        let chordial::GroupChange { version, put, deleted, missed, stale, more, .. } = change;
        let (put, deleted) =
            (put.into_iter().map(Entry).collect(), deleted.into_iter().map(Vec::from).collect());
        GroupChange { version: version.to_string(), put, deleted, missed, stale, more }
    }
}

#[pyclass(frozen, get_all, module = "chordial")]
pub struct Leader {
    value: Vec<u8>,
    fence: String,
}

#[pymethods]
impl Leader {
    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        repr(this, &["value", "fence"])
    }
}

impl From<chordial::Leader> for Leader {
    fn from(leader: chordial::Leader) -> Leader {
        Leader { value: leader.value.into(), fence: leader.fence.to_string() }
    }
}

#[pyclass(frozen, module = "chordial")]
pub struct Call {
    #[pyo3(get)]
    key: Vec<u8>,
    #[pyo3(get)]
    payload: Vec<u8>,
    mode: Mode,
    unanswered: Kept<Mutex<Option<chordial::Call>>>,
}

impl Call {
    pub fn new(mode: Mode, call: chordial::Call) -> Call {
        let (key, payload) = (call.key().to_vec(), call.payload().to_vec());
        Call { key, payload, mode, unanswered: mode.home.keep(Mutex::new(Some(call))) }
    }
}

#[pymethods]
impl Call {
    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        repr(this, &["key", "payload"])
    }

    fn answer(&self, py: Python, answer: Data) -> PyResult<()> {
        self.mode.home.runtime()?;
        let call =
            self.unanswered.lock().take().ok_or_else(|| invalid("this call has been answered"))?;
        call.answer(answer.0).map_err(|error| exception(py, &error, None))
    }
}

#[pyclass(frozen, module = "chordial")]
pub struct Trace {
    pub trace: chordial::Trace,
    pub key: Vec<u8>,
    pub mode: Mode,
    pub node: Kept<chordial::Node>,
}

#[pymethods]
impl Trace {
    #[getter]
    fn hops(&self) -> Vec<String> {
        self.trace.hops.iter().map(|hop| hop.name.clone()).collect()
    }

    #[getter]
    fn owner(&self) -> &str {
        &self.trace.owner.name
    }

    fn to_dict(&self, py: Python) -> Object {
        from_json(py, serde_json::json!(self.trace))
    }

    fn __repr__(&self) -> String {
        self.trace.to_string()
    }

    /// A notebook shows this. It asks every peer where it sits.
    fn _repr_svg_(&self, py: Python) -> Object {
        let (node, trace, key) = (self.node.clone(), self.trace.clone(), self.key.clone());
        self.mode
            .blocking()
            .run(py, async move { Ok(chordial_cli::draw_trace(&node.ring().await?, &trace, &key)) })
    }
}
