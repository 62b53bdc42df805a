//! The dashboard of a testnet or of the lab. Each request becomes a question for whoever runs the
//! peers, since the lab can only be touched from one thread.

use std::{
    io::{self, IsTerminal},
    path::Path,
};

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    extract::{
        self, Query, State,
        rejection::{JsonRejection, QueryRejection},
    },
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::get,
};
use chordial_gateway::{
    Problem,
    overview::{Overview, first_keys},
};
use futures::{Stream, channel::oneshot, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{net::TcpListener, sync::mpsc, task::JoinSet};

use crate::{
    client::Client,
    exit,
    lab::Order,
    output::{self, Out},
    script::{Journal, Line, Outcome},
    stage::Stage,
};

/// How many questions may wait, and how many are worked on.
pub const AT_ONCE: usize = 64;

pub type Answer = Result<Response, Problem>;
pub type Question = (Ask, oneshot::Sender<Answer>);
type Asker = State<mpsc::Sender<Question>>;

pub enum Ask {
    Look(Look),
    Run(Box<Line>),
    /// The lab's state with the messages `after` this one, once the `order` has been carried out.
    Lab {
        after: u64,
        order: Option<Order>,
    },
}

/// A question that changes nothing.
pub enum Look {
    Overview,
    Keys { prefix: String },
    Peer(String),
    Script,
}

impl Look {
    pub async fn answer(
        self,
        stage: &impl Stage,
        client: &impl Client,
        journal: &Journal,
    ) -> Answer {
        match self {
            Look::Overview => {
                let ring = client.ring().await;
                let fleet = stage
                    .fleet()
                    .map_err(|error| Problem::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
                of(Overview::of_fleet(&fleet, ring.as_ref().map_err(ToString::to_string)))
            }
            Look::Keys { prefix } => {
                of(first_keys(client.keys(crate::client::Key::plain(prefix.as_bytes()))).await?)
            }
            Look::Peer(name) => of(client.inspect(&client.find(&name).await?).await?),
            Look::Script => of(journal.to_json()),
        }
    }
}

pub fn of(answer: impl Serialize) -> Answer {
    Ok(Json(answer).into_response())
}

pub fn of_outcome(outcome: &Outcome) -> Answer {
    let Outcome { command, output, error } = outcome;
    let result = Some(&output.result).filter(|result| result.is_object());
    of(
        json!({ "command": command, "ok": error.is_none(), "text": outcome.text(), "result": result }),
    )
}

pub async fn listen(port: u16) -> Result<TcpListener> {
    let listener = TcpListener::bind(("127.0.0.1", port)).await;
    listener.with_context(|| exit::Failed(format!("cannot listen on port {port}")))
}

/// Serves for as long as the tasks are kept, prints the address, and on a terminal opens it.
/// `folder` must be private.
pub fn serve(
    listener: TcpListener,
    token: &str,
    folder: &Path,
    out: &Out,
) -> Result<(impl Stream<Item = Question> + Unpin + use<>, JoinSet<()>)> {
    // Browsers keep the fragment to themselves, so the token is in no request line or log.
    let url = format!("http://{}/#{token}", listener.local_addr()?);
    out.print(&json!({ "url": url }), || &url)?;
    output::note("serving the dashboard until Ctrl-C");
    if io::stdout().is_terminal() && open_privately(folder, &url).is_err() {
        output::note("open that address in a browser");
    }
    let (asker, mut questions) = mpsc::channel(AT_ONCE);
    let (token, api) = (token.to_owned(), routes().with_state(asker));
    let server = async move { chordial_gateway::serve_dashboard(listener, &token, api).await };
    Ok((stream::poll_fn(move |cx| questions.poll_recv(cx)), JoinSet::from_iter([server])))
}

/// Through a private file, because any user can read the browser's arguments.
fn open_privately(folder: &Path, url: &str) -> io::Result<()> {
    let page = folder.join("dashboard.html");
    let redirect = format!(r#"<meta http-equiv="refresh" content="0; url={url}">"#);
    chordial_testnet::write_private(&page, &redirect)?;
    open::that_detached(page)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    prefix: String,
    after: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Typed {
    Words(Vec<String>),
    Line(String),
}

type Options = Result<Query<Parameters>, QueryRejection>;
type Body<T> = Result<Json<T>, JsonRejection>;

fn routes() -> Router<mpsc::Sender<Question>> {
    let look = |asker, look| ask(asker, Ask::Look(look));
    let keys = move |asker, options: Options| async move {
        look(asker, Look::Keys { prefix: options?.0.prefix }).await
    };
    Router::new()
        .route("/v1/overview", get(move |asker| look(asker, Look::Overview)))
        .route("/v1/overview/keys", get(keys))
        .route(
            "/v1/peers/{peer}",
            get(move |asker, extract::Path(name)| look(asker, Look::Peer(name))),
        )
        .route("/v1/script", get(move |asker| look(asker, Look::Script)).post(run))
        .route("/v1/lab", get(follow).post(order))
}

fn parsed<T>(body: Body<T>) -> Result<T, Problem> {
    body.map(|Json(body)| body).map_err(|rejection| Problem::bad_request(rejection.body_text()))
}

async fn run(asker: Asker, body: Body<Typed>) -> Answer {
    let line = match parsed(body)? {
        Typed::Words(words) => Line::of_words(&words),
        Typed::Line(text) => Line::of_text(&text),
    };
    let line = line.map_err(|error| Problem::bad_request(exit::message(&error)))?;
    ask(asker, Ask::Run(Box::new(line))).await
}

async fn follow(asker: Asker, options: Options) -> Answer {
    ask(asker, Ask::Lab { after: options?.after, order: None }).await
}

async fn order(asker: Asker, options: Options, body: Body<Order>) -> Answer {
    ask(asker, Ask::Lab { after: options?.after, order: Some(parsed(body)?) }).await
}

async fn ask(State(asker): Asker, ask: Ask) -> Answer {
    let (reply, answer) = oneshot::channel();
    asker.try_send((ask, reply)).map_err(|_| chordial::Error::Busy)?;
    answer
        .await
        .map_err(|_| Problem::new(StatusCode::CONFLICT, "the command was undone by going back"))?
}
