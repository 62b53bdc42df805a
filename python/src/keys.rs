//! What a node and a group have in common: single keys.

use chordial::{Condition, Write};
use futures::{StreamExt, TryStreamExt};
use pyo3::prelude::*;

use crate::{
    calls::{Mode, Object},
    runtime::Kept,
    streams::Stream,
    values::{Change, Data, Entry, Time, Written, condition},
};

/// A node, and the group that its keys are in.
#[derive(Clone)]
pub struct Scope {
    pub node: chordial::Node,
    pub group: Option<chordial::Group>,
}

#[pyclass(frozen, subclass, module = "chordial._native")]
pub struct Keys {
    pub mode: Mode,
    pub scope: Kept<Scope>,
}

enum Edit {
    Put(Data),
    Delete,
    Touch,
}

impl Keys {
    pub fn new(mode: Mode, node: chordial::Node, group: Option<chordial::Group>) -> Keys {
        Keys { mode, scope: mode.home.keep(Scope { node, group }) }
    }

    /// A handle for one call.
    pub fn scope(&self) -> PyResult<Scope> {
        self.mode.home.runtime().map(|_| self.scope.clone())
    }

    fn write(
        &self,
        py: Python,
        key: Data,
        edit: Edit,
        ttl: Option<Time>,
        condition: Condition,
    ) -> Object {
        let (Scope { node, group }, ttl) = (self.scope()?, ttl.map(|ttl| ttl.0));
        self.mode.run(py, async move {
            let write: Write = match (&group, edit) {
                (None, Edit::Put(value)) => node.put(key, value),
                (None, Edit::Delete) => node.delete(key),
                (None, Edit::Touch) => node.touch(key, ttl.unwrap_or_default()),
                (Some(group), Edit::Put(value)) => group.put(key, value),
                (Some(group), Edit::Delete) => group.delete(key),
                (Some(group), Edit::Touch) => group.touch(key, ttl.unwrap_or_default()),
            };
            write.ttl(ttl).condition(condition).await.map(Written::from)
        })
    }

    pub fn watch_one(&self, py: Python, key: Data) -> Object {
        let (Scope { node, group }, mode) = (self.scope()?, self.mode);
        mode.run(py, async move {
            let watch = match group {
                None => node.watch(key).await?,
                Some(group) => group.watch_key(key).await?,
            };
            Ok(Stream::endless(mode, node, watch.map(Change::from)))
        })
    }
}

#[pymethods]
impl Keys {
    #[pyo3(signature = (key, *, stale = false))]
    fn get(&self, py: Python, key: Data, stale: bool) -> Object {
        let Scope { node, group } = self.scope()?;
        self.mode.run(py, async move {
            let entry = match (group, stale) {
                (None, false) => node.get(key).await?,
                (None, true) => node.get_stale(key).await?,
                (Some(group), false) => group.get(key).await?,
                (Some(group), true) => group.get_stale(key).await?,
            };
            Ok(entry.map(Entry))
        })
    }

    #[pyo3(signature = (key, value, *, ttl = None, if_absent = false, if_version = None))]
    fn put(
        &self,
        py: Python,
        key: Data,
        value: Data,
        ttl: Option<Time>,
        if_absent: bool,
        if_version: Option<&str>,
    ) -> Object {
        self.write(py, key, Edit::Put(value), ttl, condition(if_absent, if_version)?)
    }

    #[pyo3(signature = (key, *, if_version = None))]
    fn delete(&self, py: Python, key: Data, if_version: Option<&str>) -> Object {
        self.write(py, key, Edit::Delete, None, condition(false, if_version)?)
    }

    #[pyo3(signature = (key, ttl, *, if_version = None))]
    fn touch(&self, py: Python, key: Data, ttl: Time, if_version: Option<&str>) -> Object {
        self.write(py, key, Edit::Touch, Some(ttl), condition(false, if_version)?)
    }

    #[pyo3(signature = (prefix = Data::default()))]
    fn keys(&self, prefix: Data) -> PyResult<Stream> {
        Ok(match self.scope()? {
            Scope { group: Some(group), .. } => {
                Stream::new(self.mode, group.keys(prefix).map_ok(Vec::from))
            }
            Scope { node, .. } => Stream::new(self.mode, node.keys(prefix).map_ok(Vec::from)),
        })
    }

    #[pyo3(signature = (prefix = Data::default()))]
    fn entries(&self, prefix: Data) -> PyResult<Stream> {
        Ok(match self.scope()? {
            Scope { group: Some(group), .. } => {
                Stream::new(self.mode, group.entries(prefix).map_ok(Entry))
            }
            Scope { node, .. } => Stream::new(self.mode, node.entries(prefix).map_ok(Entry)),
        })
    }
}
