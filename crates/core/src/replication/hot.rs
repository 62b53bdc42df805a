//! Finds a peer's most requested keys in bounded memory, with the Misra-Gries summary.

use std::{cmp::Reverse, time::Duration};

use foldhash::HashMap;

use crate::{Id, Time, io::Io};

const COUNTERS: usize = 256;

/// Reads of a key are spread over its replicas from this count on, if it also stands out.
const SPREAD_FROM: u64 = 128;

#[derive(Clone, Default)]
pub(super) struct HotKeys {
    counts: HashMap<Id, u64>,
    /// All requests, decaying like the counts.
    total: u64,
    /// The time that the counts cover, decaying too, up to the last halving.
    covered: Duration,
    halved: Time,
    pub served: u64,
    pub last_served: Time,
}

impl HotKeys {
    /// Counts a request, and says whether its key is hot.
    pub fn count(&mut self, io: &Io, id: Id) -> bool {
        self.decay(io);
        self.served += 1;
        self.last_served = io.now;
        self.total += 1;
        if let Some(count) = self.counts.get_mut(&id) {
            *count += 1;
            return *count >= SPREAD_FROM && *count * 8 >= self.total;
        }
        if self.counts.len() < COUNTERS {
            self.counts.insert(id, 1);
        } else {
            self.scale(|count| count - 1);
        }
        false
    }

    /// Recent requests a second: in all, and at least for each of the `limit` hottest ids.
    pub fn rates(&self, io: &Io, limit: usize) -> (f64, Vec<(Id, f64)>) {
        let mut keys = self.clone();
        keys.decay(io);
        let seconds = (keys.covered + (io.now - keys.halved)).as_secs_f64().max(1.0);
        #[expect(clippy::disallowed_methods, reason = "sorted below")]
        let mut counts: Vec<_> =
            keys.counts.iter().map(|(&id, &count)| (Reverse(count), id)).collect();
        counts.retain(|&(Reverse(count), _)| count > 1);
        counts.sort_unstable();
        let hottest =
            counts.into_iter().take(limit).map(|(count, id)| (id, count.0 as f64 / seconds));
        (keys.total as f64 / seconds, hottest.collect())
    }

    fn decay(&mut self, io: &Io) {
        let (now, half_life) = (io.now, io.timings.hot_half_life);
        if self.total == 0 {
            self.covered = Duration::ZERO;
            self.halved = now;
        }
        while self.total > 0 && now - self.halved >= half_life {
            self.scale(|count| count / 2);
            self.total /= 2;
            self.covered = (self.covered + half_life) / 2;
            self.halved = self.halved + half_life;
        }
    }

    fn scale(&mut self, shrink: impl Fn(u64) -> u64) {
        self.counts.retain(|_, count| {
            *count = shrink(*count);
            *count > 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_key_stands_out_among_many_cold_ones() {
        let (mut keys, io) = (HotKeys::default(), &Io::for_tests());
        let hot = Id::of(b"hot");
        for cold in 0..100_000u128 {
            assert!(!keys.count(io, Id::from(cold)));
            if cold % 4 == 0 {
                keys.count(io, hot);
            }
        }
        assert!(keys.counts.len() <= COUNTERS);
        assert!(keys.count(io, hot));
        assert_eq!(keys.rates(io, 1).1[0].0, hot);
    }
}
