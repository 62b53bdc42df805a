//! One core, spoken to directly, for orders of messages that a simulated ring too seldom makes.

use std::time::Duration;

use crate::{
    Config, Core, Disk, Handshake, Id, Lives, Message, Output, Peer, Rows, Settings, Slot, Time,
    Zone, chord,
    paths::message::{Cause, Relay},
    wire,
};

#[test]
fn a_restarted_peer_asks_again_to_be_let_in_by_one_that_it_hears_only_through_a_detour() {
    let [me, helper, contact] = [1, 2, 3].map(|number| Peer::new(number, Zone::NONE));
    let rows = Rows([(Slot::Contacts, wire::encode(&vec![contact]))].into());
    let mut config = Config::new(me, Settings::default(), 1);
    config.disk = Some(Disk { rows, cache: 0 });
    let now = Time::ZERO + Duration::from_secs(1);
    let mut core = Core::new(config, now).unwrap();
    // The first ping is lost with the dial.
    core.on_unreachable(now, contact);
    core.on_link(now, helper, Handshake { round_trip: Duration::ZERO, is_client: false });

    let relay = Relay { route: vec![contact, helper, me], lives: None, cause: Cause::LinkFailed };
    let stabilize = chord::message::Message::Stabilize { at: Id::MIN };
    core.on_message(now, helper, Message { relay: Some(relay.into()), ..stabilize.into() });
    let is_ping =
        |output| matches!(output, Output::Send(_, sent) if sent.to_string().starts_with("Ping"));
    assert!(std::iter::from_fn(|| core.poll_output()).any(is_ping));
}

#[test]
fn a_message_that_comes_back_undelivered_is_sent_again_only_by_the_life_that_made_it() {
    let [me, helper, receiver] = [1, 2, 3].map(|number| Peer::new(number, Zone::NONE));
    for is_from_this_life in [true, false] {
        let mut config = Config::new(me, Settings::default(), 1);
        config.disk = Some(Disk { rows: Rows::default(), cache: 0 });
        let now = Time::ZERO + Duration::from_secs(1);
        let mut core = Core::new(config, now).unwrap();
        for peer in [helper, receiver] {
            core.on_link(now, peer, Handshake { round_trip: Duration::ZERO, is_client: false });
        }

        let lives = if is_from_this_life { core.lives().cloned() } else { Some(Lives::default()) };
        let relay = Relay { route: vec![helper, me], lives, cause: Cause::Returned(receiver) };
        let stabilize = chord::message::Message::Stabilize { at: Id::MIN };
        core.on_message(now, helper, Message { relay: Some(relay.into()), ..stabilize.into() });
        let is_sent = |output| matches!(output, Output::Send(to, _) if to == receiver);
        assert_eq!(std::iter::from_fn(|| core.poll_output()).any(is_sent), is_from_this_life);
    }
}
