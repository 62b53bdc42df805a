//! A group as a whole.

use futures::{FutureExt, StreamExt};
use pyo3::{prelude::*, types::PyDict};

use crate::{
    calls::Object,
    held::{Claim, Held},
    keys::Keys,
    streams::Stream,
    values::{Data, Entry, GroupChange, Time, Written, collect, condition},
};

#[pyclass(frozen, extends = Keys, module = "chordial")]
pub struct Group;

fn parts(this: &Bound<Group>) -> PyResult<(crate::calls::Mode, chordial::Node, chordial::Group)> {
    let keys = this.as_super().get();
    let scope = keys.scope()?;
    Ok((keys.mode, scope.node, scope.group.expect("it was made with one")))
}

fn items<T: for<'py> FromPyObjectOwned<'py>>(
    dictionary: Option<&Bound<PyDict>>,
) -> PyResult<Vec<(Data, T)>> {
    let all = dictionary.into_iter().flat_map(|dictionary| dictionary.iter());
    all.map(|(key, value)| Ok((key.extract()?, value.extract().map_err(Into::<PyErr>::into)?)))
        .collect()
}

#[pymethods]
impl Group {
    #[pyo3(signature = (prefix = Data::default()))]
    fn list(this: &Bound<Self>, prefix: Data) -> Object {
        let (mode, _, group) = parts(this)?;
        mode.run(this.py(), async move {
            Ok(group.list(prefix).await?.into_iter().map(Entry).collect::<Vec<_>>())
        })
    }

    #[pyo3(signature = (prefix = Data::default()))]
    fn watch(this: &Bound<Self>, prefix: Data) -> Object {
        let (mode, node, group) = parts(this)?;
        mode.run(this.py(), async move {
            let changes = group.watch_prefix(prefix).await?.into_changes();
            Ok(Stream::endless(mode, node, changes.map(GroupChange::from)))
        })
    }

    fn watch_key(this: &Bound<Self>, key: Data) -> Object {
        this.as_super().get().watch_one(this.py(), key)
    }

    #[pyo3(signature = (*, put = None, delete = None, expect = None))]
    fn commit(
        this: &Bound<Self>,
        put: Option<&Bound<PyDict>>,
        delete: Option<&Bound<PyAny>>,
        expect: Option<&Bound<PyDict>>,
    ) -> Object {
        let (mode, _, group) = parts(this)?;
        let puts: Vec<(Data, Data)> = items(put)?;
        let delete: Vec<Data> = delete.map_or(Ok(Vec::new()), collect)?;
        let check = |(key, version): (Data, Option<String>)| {
            Ok((key, condition(version.is_none(), version.as_deref())?))
        };
        let checks = items(expect)?.into_iter().map(check).collect::<PyResult<Vec<_>>>()?;
        mode.run(this.py(), async move {
            let mut steps: Vec<_> =
                checks.into_iter().map(|(key, condition)| group.check(key, condition)).collect();
            steps.extend(puts.into_iter().map(|(key, value)| group.put(key, value)));
            steps.extend(delete.into_iter().map(|key| group.delete(key)));
            group.commit(steps).await.map(Written::from)
        })
    }

    #[pyo3(signature = (key, value, *, ttl = None))]
    fn announce(this: &Bound<Self>, key: Data, value: Data, ttl: Option<Time>) -> PyResult<Held> {
        let (mode, _, group) = parts(this)?;
        let announce =
            ttl.into_iter().fold(group.announce(key, value), |announce, ttl| announce.ttl(ttl.0));
        Ok(Held::new(mode, async { announce.await.map(Claim::Announcement) }.boxed()))
    }
}
