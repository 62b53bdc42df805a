//! The examples that run as several processes.

use std::{
    net::{Ipv4Addr, TcpListener},
    process::Stdio,
    time::Duration,
};

use chordial::{Settings, Ticket};
use futures::future::select_all;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

const PATIENCE: Duration = Duration::from_secs(120);

struct Process {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    said: Vec<String>,
}

impl Process {
    fn start(program: &str, args: &[&str]) -> Process {
        let mut command = Command::new(program);
        command.args(args).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().unwrap();
        Process {
            lines: BufReader::new(child.stdout.take().unwrap()).lines(),
            child,
            said: Vec::new(),
        }
    }

    async fn read(&mut self) {
        let line = self.lines.next_line().await.unwrap();
        self.said.push(line.unwrap_or_else(|| panic!("it has ended after {:?}", self.said)));
    }

    fn last(&self, containing: &str) -> &str {
        self.said.iter().rfind(|line| line.contains(containing)).map_or("", String::as_str)
    }
}

async fn read_until(all: &mut [Process], is_done: impl Fn(&[Process]) -> bool) {
    let reading = async {
        while !is_done(all) {
            select_all(all.iter_mut().map(|process| Box::pin(process.read()))).await;
        }
    };
    let is_in_time = tokio::time::timeout(PATIENCE, reading).await.is_ok();
    assert!(is_in_time, "{:#?}", all.iter().map(|process| &process.said).collect::<Vec<_>>());
}

/// Waits until all see each other and one leads, and returns its place and its fence.
async fn agreement(copies: &mut [Process]) -> (usize, String) {
    let count = format!("{} instances", copies.len());
    let leads = |copy: &Process| copy.last("leading").starts_with("leading");
    read_until(copies, |copies| {
        copies.iter().all(|copy| copy.last("instances").starts_with(&count))
            && copies.iter().filter(|copy| leads(copy)).count() == 1
    })
    .await;
    let leader = copies.iter().position(leads).unwrap();
    (leader, copies[leader].last("fence").to_owned())
}

#[tokio::test]
async fn three_copies_of_the_registry_need_no_operator() {
    let host = Ipv4Addr::new(127, rand::random_range(1..255), rand::random(), 1);
    let ports = [(); 3].map(|()| TcpListener::bind((host, 0)).unwrap());
    let addresses = ports.map(|port| {
        format!("/ip4/{host}/tcp/{}", port.local_addr().unwrap().port()).parse().unwrap()
    });
    let ticket = Ticket::new(Settings::default(), addresses.into()).unwrap().to_string();
    let start = || Process::start(env!("CARGO_BIN_EXE_registry"), &[&ticket]);

    let mut copies = vec![start(), start(), start()];
    let (leader, first) = agreement(&mut copies).await;
    copies.remove(leader).child.kill().await.unwrap();
    let (_, second) = agreement(&mut copies).await;
    copies.push(start());
    agreement(&mut copies).await;

    for copy in &mut copies {
        copy.child.kill().await.unwrap();
    }
    let mut copies = vec![start(), start(), start()];
    let (leader, third) = agreement(&mut copies).await;

    let mut leaving = copies.remove(leader).child;
    kill_process(Pid::from_raw(leaving.id().unwrap() as i32).unwrap(), Signal::INT).unwrap();
    let (_, fourth) = agreement(&mut copies).await;
    assert!(leaving.wait().await.unwrap().success());
    assert!(first < second && second < third && third < fourth);
}

#[tokio::test]
async fn a_chat_room_has_its_past_and_outlives_its_founder() {
    let start = |args: &[&str]| Process::start(env!("CARGO_BIN_EXE_chat"), args);
    let all_read = |text: &'static str| {
        move |room: &[Process]| room.iter().all(|member| !member.last(text).is_empty())
    };
    let mut room = vec![start(&["first"])];
    room[0].child.stdin.as_mut().unwrap().write_all(b"hello\n").await.unwrap();
    read_until(&mut room, all_read("first: hello")).await;

    let ticket = room[0].said[0].clone();
    room.extend([start(&["second", &ticket]), start(&["third", &ticket])]);
    for text in ["first: hello", "* second is here", "* third is here"] {
        read_until(&mut room, all_read(text)).await;
    }
    // Waiting closes its input, at which it leaves.
    assert!(room.remove(0).child.wait().await.unwrap().success());
    room[0].child.stdin.as_mut().unwrap().write_all(b"still here\n").await.unwrap();
    for text in ["* first has left", "second: still here"] {
        read_until(&mut room, all_read(text)).await;
    }
}
