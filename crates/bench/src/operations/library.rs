//! Through the library.

use std::time::Duration;

use anyhow::{Context, Result};
use chordial::Node;
use futures::TryStreamExt;

use super::{Bench, time, time_after};

const HOUR: Duration = Duration::from_hours(1);

impl Bench {
    pub(super) fn library(&self, operation: &str) -> Result<Option<f64>> {
        let Bench { node, value, keys, .. } = self;
        match operation {
            "get" => time(|| self.wait(node.get("one"))?.map(drop).context("no value")),
            "put" => time(|| self.reset().map(drop)),
            "delete" => time_after(|| self.reset(), |_| self.wait(node.delete("one")).map(drop)),
            "conditional put" => time_after(
                || Ok(self.reset()?.parse()?),
                |old| self.wait(node.put("one", value).if_version(old)).map(drop),
            ),
            "batch put" => time(|| {
                self.wait(async {
                    node.put_many(keys.iter().map(|key| (key, value)))
                        .await
                        .into_iter()
                        .try_for_each(|put| put.map(drop))
                })
            }),
            "batch get" => time(|| {
                self.wait(async {
                    node.get_many(keys).await.into_iter().try_for_each(|get| get.map(drop))
                })
            }),
            "listing" => time(|| self.wait(node.keys("many").try_collect::<Vec<_>>()).map(drop)),
            "watch" => {
                let mut watch = self.wait(node.watch("one"))?;
                self.runtime.block_on(watch.next());
                time(|| {
                    self.reset().and_then(|_| {
                        self.runtime.block_on(watch.next()).map(drop).context("the watch ended")
                    })
                })
            }
            "touch" => time(|| self.wait(node.touch("one", HOUR)).map(drop)),
            "group listing" => time(|| self.wait(node.group("group").list("")).map(drop)),
            "transaction" => time(|| {
                let group = node.group("other");
                self.wait(group.commit([group.put("a", value), group.delete("b")])).map(drop)
            }),
            "lock and release" => time(|| self.wait(self.wait(node.lock("lock"))?.release())),
            "routed request" => self.time_calls(),
            _ => Ok(None),
        }
    }

    /// Only an application answers calls, so they get a ring of their own.
    fn time_calls(&self) -> Result<Option<f64>> {
        let owner = self.wait(Node::builder().start())?;
        let client = self.wait(Node::builder().client(owner.ticket()).start())?;
        let mut calls = owner.calls();
        self.runtime.spawn(async move {
            while let Some(call) = calls.next().await {
                call.answer("done").expect("a short answer");
            }
        });
        time(|| self.wait(client.call("one", self.value.clone())).map(drop))
    }
}
