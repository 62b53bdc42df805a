//! Handles that act for the holder of a token.

use std::{collections::BTreeMap, sync::Arc};

use chordial_core::{Answer, Query, Time, charter::Secret};
use parking_lot::Mutex;
use rand::seq::SliceRandom;

use super::caller::Caller;
use crate::{Denial, Error, Grant, Result, clock, timings};

/// A client that gets no answer from one peer asks another, up to this many.
const WITNESSES: usize = 3;

pub(crate) struct Bearer {
    hash: Secret,
    pub grant: Grant,
}

/// The valid tokens that a client has asked about, and when. Only the ring's own can be in here.
#[derive(Default)]
pub(super) struct Tokens(Mutex<BTreeMap<Secret, (Grant, Time)>>);

pub(crate) fn new_token() -> String {
    format!("chordialtoken{}", data_encoding::HEXLOWER.encode(&rand::random::<[u8; 24]>()))
}

pub(crate) fn hash(token: &str) -> Secret {
    Secret(blake3::derive_key("chordial 2 token", token.as_bytes()))
}

impl Caller {
    pub async fn for_bearer(&self, token: &str) -> Result<Caller> {
        let hash = hash(token);
        let grant = self.judge_token(hash).await.inspect_err(|error| {
            if matches!(error, Error::Denied(_)) {
                self.driver().on_refused_token();
            }
        })?;
        let mut caller = self.clone();
        caller.bearer = Some(Arc::new(Bearer { hash, grant }));
        Ok(caller)
    }

    /// Never, for a handle that has no token.
    pub async fn token_revoked(&self) {
        let Some(bearer) = &self.bearer else { return std::future::pending().await };
        while !matches!(self.judge_token(bearer.hash).await, Err(Error::Denied(Denial::Revoked))) {
            tokio::time::sleep(timings::TOKEN).await;
        }
    }

    async fn judge_token(&self, hash: Secret) -> Result<Grant> {
        let (driver, now) = (self.driver(), clock::now());
        if !driver.is_client() {
            return Ok(driver.charter().judge_token(hash)?);
        }
        if let Some((grant, _)) =
            self.tokens.0.lock().get(&hash).filter(|(_, asked)| now - *asked < timings::TOKEN)
        {
            return Ok(grant.clone());
        }
        let mut peers = driver.linked();
        peers.shuffle(&mut rand::rng());
        for peer in peers.iter().take(WITNESSES) {
            match self.ask(peer, Query::Token(hash)).await {
                Ok(Answer::Grant(grant)) => {
                    self.tokens.0.lock().insert(hash, (grant.clone(), now));
                    return Ok(grant);
                }
                Err(denied @ Error::Denied(_)) => return Err(denied),
                _ => {}
            }
        }
        Err(driver.no_ring())
    }
}
