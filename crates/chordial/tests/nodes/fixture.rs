//! Data folders that format 1 wrote. Every later release must open them whole, so never remake
//! them.
//!
//! In `format-1`, `a` and `b` are the peers of a ring with one replica, in zones of their names. They
//! hold tables, large values and a journal, and were killed. Of the keys `0` to `299` the last hundred
//! were deleted; `large` has 20,000 sevens, and `lasting` a TTL of a hundred years.
//!
//! `format-1-replicated` has two rings of four peers and three replicas. Those in `killed` got SIGKILL
//! at once, and those in `stopped` SIGTERM in turn. Of the keys `0` to `299` the last 20 were deleted.

use std::{fs, path::Path, process::Command};

use futures::TryStreamExt;
use tempfile::TempDir;

use super::*;

fn unpack(fixture: &str) -> TempDir {
    let home = tempfile::tempdir().unwrap();
    let archive =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/{fixture}.tar.gz"));
    let mut tar = Command::new("tar");
    assert!(tar.arg("-xzf").arg(archive).arg("-C").arg(home.path()).status().unwrap().success());
    home
}

async fn start_both(home: &TempDir) -> chordial::Result<[Node; 2]> {
    // Not on their old ports, where another test's copy of the same ring would find them.
    let builder = |name| Node::builder().data(home.path().join(name)).listen(unused_address());
    let a = builder("a").start().await?;
    let b = builder("b").join(a.ticket()).start().await?;
    Ok([a, b])
}

#[tokio::test(flavor = "multi_thread")]
async fn folders_of_format_1_open_whole_and_go_on() {
    let home = unpack("format-1");
    let [a, b] = start_both(&home).await.unwrap();
    assert_eq!(a.member().id.to_string(), "12D3KooWHoxmHC6o7o5ujueX9Bu5HxgGu5r8vrNUFMFzJwRMBcbs");
    assert_eq!((&*b.member().name, b.member().zone.as_deref()), ("b", Some("b")));
    let copies =
        |ring: chordial::ring::Ring| ring.peers().iter().map(|peer| peer.keys).sum::<u64>();
    assert_eq!(copies(a.settled(PATIENCE).await.unwrap()), 202);
    assert!(fs::read_to_string(home.path().join("a/format")).unwrap().ends_with("format 2\n"));

    // What the migration wrote opens too.
    tokio::join!(a.abort(), b.abort());
    let [a, b] = start_both(&home).await.unwrap();
    assert_eq!(copies(a.settled(PATIENCE).await.unwrap()), 202);

    // Handing everything over compares the stored summaries with ones made afresh.
    let newcomer = Node::builder().join(a.ticket()).start().await.unwrap();
    a.leave().await.unwrap();
    b.leave().await.unwrap();
    assert_eq!(copies(newcomer.settled(PATIENCE).await.unwrap()), 202);
    verify(&newcomer, 200).await;
    let large = newcomer.get("large").await.unwrap().unwrap();
    assert_eq!(
        (&large.value[..], large.version),
        (&[7; 20_000][..], "0-c6a8a0f1-2-1f".parse().unwrap())
    );
    let lasting: Vec<_> = newcomer.entries("lasting").try_collect().await.unwrap();
    assert!(lasting[0].ttl > Some(Duration::from_hours(99 * 365 * 24)));
    assert!(newcomer.put("large", "new").await.unwrap().version > large.version);
}

#[tokio::test(flavor = "multi_thread")]
async fn replicated_folders_of_format_1_open_whole_wherever_their_migration_was_cut_short() {
    let home = unpack("format-1-replicated");
    for ring in ["killed", "stopped"] {
        let folder = |name| home.path().join(ring).join(name);
        let builder = |name| Node::builder().data(folder(name)).listen(unused_address());
        // A migration has two steps: the mark, then one batch. `a` has taken neither, `b` the first,
        // `c` is ended in the middle of the second, and `d` after it.
        fs::write(folder("b").join("format"), "chordial data folder, format 2\n").unwrap();
        builder("c").launch().await.unwrap().abort().await;
        builder("d").start().await.unwrap().abort().await;

        let a = builder("a").launch().await.unwrap();
        let others = ["b", "c", "d"].map(|name| builder(name).join(a.ticket()).start());
        let _others = futures::future::try_join_all(others).await.unwrap();
        let is_whole = |ring: &chordial::ring::Ring| ring.is_settled() && ring.missing().is_empty();
        let peers = a.wait_until(PATIENCE, is_whole).await.unwrap().peers();
        assert_eq!((peers.len(), peers.iter().map(|peer| peer.keys).sum::<u64>()), (4, 3 * 280));
        verify(&a, 280).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_table_or_large_value_stops_the_node_and_is_never_served() {
    for (kind, contents) in [("tables", &b"value 1"[..]), ("blobs", &[7; 64])] {
        let home = unpack("format-1");
        let mut damaged = 0;
        for peer in ["a", "b"] {
            let folder = home.path().join(peer).join("store/keyspaces/1").join(kind);
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                let mut bytes = fs::read(&path).unwrap();
                if let Some(at) = bytes.windows(contents.len()).position(|found| found == contents)
                {
                    bytes[at + 1] ^= 1;
                    fs::write(path, bytes).unwrap();
                    damaged += 1;
                }
            }
        }
        assert!(damaged > 0);

        let failure = async {
            let [a, b] = start_both(&home).await?;
            let read_all = async {
                if let Ok(entries) = a.entries("").try_collect::<Vec<_>>().await {
                    panic!("{} entries were served from damaged {kind}", entries.len());
                }
                std::future::pending().await
            };
            tokio::select! {
                ended = a.ended() => ended,
                ended = b.ended() => ended,
                never = read_all => never,
            }
        };
        let failure = tokio::time::timeout(PATIENCE, failure).await.unwrap();
        assert!(matches!(failure, Err(Error::Damaged(_))), "{failure:?}");
    }
}
