//! What a peer does when an operator's tool asks something of it.

use super::Core;
use crate::{Answer, Id, News, Op, Output, Peer, Query, RequestId, replication::Env};

impl Core {
    /// `None` if the answer comes later.
    pub(super) fn on_query(&mut self, from: Peer, id: RequestId, query: Query) -> Option<Answer> {
        let now = self.io.now;
        let mut agreed = true;
        if let Some(what) =
            query.order().filter(|_| from != self.io.me && !self.membership.is_departing())
        {
            self.io.tell(News::Ordered { by: from, what });
        }
        match query {
            Query::Report(detail) => return Some(Answer::Report(Box::new(self.report(detail)))),
            Query::ReportWithin(detail, grant) => {
                let mut report = self.report(detail);
                let record =
                    |id: Id| self.store.knows(id.into()).then(|| self.store.get(id)).flatten();
                report
                    .data
                    .hottest
                    .retain(|hot| record(hot.id).is_some_and(|record| grant.shows(&record)));
                return Some(Answer::Report(Box::new(report)));
            }
            Query::Token(hash) => {
                return Some(
                    self.charter().judge_token(hash).map_or_else(Answer::Denied, Answer::Grant),
                );
            }
            Query::Charter => return Some(Answer::Charter(self.charter().clone())),
            Query::Amend(change) => agreed = self.merge_charter(from, &change, false),
            Query::Stop => self.begin_stop(),
            Query::Run(_, op, _)
                if self.proxied.is_full()
                    || self.is_closing()
                    || matches!(op, Op::Watch(..) | Op::Unwatch(_)) =>
            {
                agreed = false;
            }
            Query::Run(target, op, timeout) => {
                let run =
                    self.client.submit(&mut self.io, &self.liveness, target, op, timeout.into());
                self.proxied.add(run, from, id);
                self.spans.on_proxied(from, id, run);
                return None;
            }
            Query::Reserve(_) | Query::Found if !self.reservation.is_open_to(from, now) => {
                agreed = false;
            }
            Query::Reserve(time) => {
                agreed = !self.has_met_the_ring();
                if agreed {
                    self.reservation.hold(from, now + time);
                }
            }
            Query::Found => match self.waiting_weight() {
                Some(weight) => self.found(now, weight),
                None => agreed = false,
            },
            Query::FoundTogether(generation, nonce, peers) => {
                agreed = self.on_founders(generation, nonce, peers);
            }
            Query::Leave => agreed = self.begin_leave(),
            Query::Dismiss(peers) => {
                for peer in peers {
                    self.dismiss(peer);
                }
            }
            Query::Restart(ranges) => {
                for (range, latest) in ranges {
                    self.replication.restart(env!(self), range, latest);
                }
            }
            Query::Reposition(weight, moves) => match self.chord.ring().own() {
                Some(own) if !self.is_placing() => {
                    self.placer.reposition(&self.io, own, weight.unwrap_or(own.weight), moves);
                }
                _ => agreed = false,
            },
            Query::LimitTransfers(rate) => self.replication.set_transfer_rate(now, rate),
            Query::CutOff(peers) if self.obeys_faults => self.cut_off = peers.into_iter().collect(),
            Query::Slow(slowness) if self.obeys_faults => self.io.emit(Output::Slow(slowness)),
            Query::CutOff(_) | Query::Slow(_) => agreed = false,
        }
        Some(if agreed { Answer::Agreed } else { Answer::Refused })
    }
}
