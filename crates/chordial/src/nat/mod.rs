//! Members that cannot be dialled.
//!
//! A peer finds out whether it is *hidden* by having another dial it back ([`reachability`]). If so, it keeps
//! links to two members that are not, and lists them as its *relays* ([`addresses`]). Whoever wants a link to it
//! opens a *circuit* through one of them ([`circuits`]): a byte stream that the relay passes on, and in which the
//! two ends run Noise and admission as on any connection. They then try for a direct link, which replaces it.
//!
//! The core knows nothing of this. It sees links come and go.

pub(crate) mod addresses;
pub(crate) mod circuits;
pub(crate) mod reachability;
