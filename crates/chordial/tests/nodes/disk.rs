use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use futures::future::{join_all, try_join_all};

use super::*;

async fn start(folder: &Path) -> chordial::Result<Node> {
    Node::builder().data(folder).start().await
}

#[tokio::test(flavor = "multi_thread")]
async fn every_acknowledged_key_survives_the_end_of_all_peers() {
    for listen in ["/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/udp/0/quic-v1"] {
        let folders = [(); 3].map(|()| tempfile::tempdir().unwrap());
        let builder =
            |index: usize| Node::builder().data(folders[index].path()).listen(address(listen));
        let mut nodes = vec![builder(0).start().await.unwrap()];
        for index in [1, 2] {
            nodes.push(builder(index).join(nodes[0].ticket()).start().await.unwrap());
        }
        fill(&nodes[0], 500).await;
        let ids: Vec<_> = nodes.iter().map(|node| node.member().id).collect();
        join_all(nodes.iter().map(Node::abort)).await;

        let nodes = try_join_all(folders.iter().map(|folder| start(folder.path()))).await.unwrap();
        assert!(nodes.iter().map(|node| node.member().id).eq(ids));
        verify(&nodes[2], 500).await;
        join_all(nodes.iter().map(Node::abort)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_that_is_back_at_once_is_not_held_up_by_stale_connections() {
    for listen in ["/ip4/127.0.0.1/tcp/0", "/ip4/127.0.0.1/udp/0/quic-v1"] {
        let ring = TestRing::start_with(Node::builder().listen(address(listen)), 1).await.unwrap();
        let folder = tempfile::tempdir().unwrap();
        let second = Node::builder()
            .data(folder.path())
            .listen(address(listen))
            .join(ring.node(0).ticket())
            .start()
            .await
            .unwrap();
        ring.node(0).settled(PATIENCE).await.unwrap();
        fill(&second, 50).await;
        second.abort().await;
        // Two peers need each other, so no read succeeds until the new link is in use.
        let second = start(folder.path()).await.unwrap();
        verify(ring.node(0), 50).await;
        second.abort().await;
    }
}

#[tokio::test]
async fn a_folder_takes_one_node_of_one_ring_and_is_private() {
    let folder = tempfile::tempdir().unwrap();
    let node = start(folder.path()).await.unwrap();
    assert!(matches!(start(folder.path()).await, Err(Error::FolderInUse(_))));
    node.put("k", "v").await.unwrap();
    node.stop().await.unwrap();
    for entry in fs::read_dir(folder.path()).unwrap() {
        assert_eq!(entry.unwrap().metadata().unwrap().permissions().mode() & 0o077, 0);
    }

    let other = Node::builder().start().await.unwrap();
    let joined = Node::builder().data(folder.path()).join(other.ticket()).start().await;
    assert!(joined.unwrap_err().to_string().contains("another ring"));
    fs::write(folder.path().join("format"), "chordial data folder, format 99\n").unwrap();
    assert!(start(folder.path()).await.unwrap_err().to_string().contains("format 99"));
    fs::remove_file(folder.path().join("format")).unwrap();
    assert!(start(folder.path()).await.unwrap_err().to_string().contains("other files"));
}

#[tokio::test]
async fn a_node_starts_while_a_command_looks_whether_it_runs() {
    let folder = tempfile::tempdir().unwrap();
    start(folder.path()).await.unwrap().stop().await.unwrap();
    let look = fs::File::open(folder.path().join("format")).unwrap();
    look.lock_shared().unwrap();
    let end_the_look = async {
        tokio::time::sleep(Duration::from_millis(200)).await;
        look.unlock().unwrap();
    };
    let (node, ()) = tokio::join!(start(folder.path()), end_the_look);
    node.unwrap().stop().await.unwrap();
}

#[tokio::test]
async fn a_damaged_or_cut_file_is_noticed_and_never_served() {
    let flip: fn(&mut Vec<u8>, usize) = |bytes, at| bytes[at] ^= 1;
    // A large value takes all before it from the log to the tree's journal.
    let places = [(1, "."), (1 << 20, "store")];
    for (damage, (later_bytes, place)) in itertools::iproduct!([flip, Vec::truncate], places) {
        let folder = tempfile::tempdir().unwrap();
        let node = start(folder.path()).await.unwrap();
        node.put("first", "the value to damage").await.unwrap();
        node.put("second", vec![0; later_bytes]).await.unwrap();
        node.abort().await;

        let files =
            fs::read_dir(folder.path().join(place)).unwrap().map(|entry| entry.unwrap().path());
        let damaged = files.filter(|path| path.is_file()).filter_map(|path| {
            let mut bytes = fs::read(&path).unwrap();
            let at = bytes.windows(9).position(|window| window == b"to damage")?;
            damage(&mut bytes, at);
            fs::write(path, bytes).ok()
        });
        assert_eq!(damaged.count(), 1);
        let error = start(folder.path()).await.unwrap_err();
        assert!(
            matches!(error, Error::Damaged(_))
                && error.to_string().contains("move the data folder away"),
            "{error}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_with_a_tiny_cache_serves_and_lists_all_after_ending_at_any_size() {
    let folder = tempfile::tempdir().unwrap();
    let settings = chordial::Settings { positions: 1, ..Default::default() };
    let start = || Node::builder().settings(settings).data(folder.path()).cache(0).start();
    let mut keys = Vec::new();
    // Two of these take a segment past its size, and the node ends before it has halved that.
    for round in 0..8u8 {
        let node = start().await.unwrap();
        node.put([round], vec![round; 300 << 10]).await.unwrap();
        keys.push(chordial::Bytes::from(vec![round]));
        node.abort().await;
    }
    let node = start().await.unwrap();
    let mut listed: Vec<_> = node.local_keys(chordial::Range::ALL).collect();
    listed.sort();
    assert_eq!(listed, keys);
    for (key, entry) in keys.iter().zip(node.get_many(&keys).await) {
        assert_eq!(entry.unwrap().unwrap().value, vec![key[0]; 300 << 10]);
    }
}
