//! An axum service that says `201 Created` only once QuestDB has the order, and logs each request.
//!
//! `cargo run --example web_service`, post to the address that it prints, and press Ctrl-C.

use std::time::{Duration, Instant};

use axum::extract::{MatchedPath, Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::{Router, routing::post};
use qwp_examples::Target;
use qwp_sender::{AsyncSender, ErrorKind, Record, Timestamp};
use qwp_testkit::Scheme;
use tokio::net::TcpListener;

#[derive(Record)]
#[qwp(table = "orders")]
struct Order {
    size: i64,
    #[qwp(at)]
    time: Timestamp,
}

#[derive(Record)]
#[qwp(table = "requests")]
struct Served<'a> {
    /// The route and not the path, since a symbol should have few values.
    #[qwp(symbol)]
    route: Option<&'a str>,
    status: u16,
    seconds: f64,
    #[qwp(at)]
    time: Timestamp,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let target = Target::from_env_or(Scheme::Ws)?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("try `curl -X POST http://{}/orders/5`, then press Ctrl-C", listener.local_addr()?);
    serve(listener, &target.conf, async { _ = tokio::signal::ctrl_c().await }).await
}

async fn serve(
    listener: TcpListener,
    conf: &str,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> anyhow::Result<()> {
    let sender = AsyncSender::connect(conf).await?;
    let app = Router::new()
        .route("/orders/{size}", post(order))
        .layer(middleware::from_fn_with_state(sender.clone(), record))
        .with_state(sender.clone());
    axum::serve(listener, app).with_graceful_shutdown(shutdown).await?;

    // The last request has been answered, so this delivers the last row.
    match sender.close().await {
        Err(error) if error.kind() == ErrorKind::SetAside => Ok(()), // their clients were told
        closed => Ok(closed?),
    }
}

/// `store` answers for this order alone, whatever the other requests have written.
async fn order(State(sender): State<AsyncSender>, Path(size): Path<i64>) -> StatusCode {
    let order = Order { size, time: Timestamp::now() };
    match sender.store(&order, Duration::from_secs(5)).await {
        Ok(()) => StatusCode::CREATED,
        Err(error) if matches!(error.kind(), ErrorKind::InvalidRow | ErrorKind::SetAside) => {
            StatusCode::UNPROCESSABLE_ENTITY
        }
        // The sender goes on delivering it, so the client must not post it again.
        Err(error) if error.kept().is_some() => StatusCode::ACCEPTED,
        Err(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

async fn record(State(sender): State<AsyncSender>, request: Request, next: Next) -> Response {
    let (time, started) = (Timestamp::now(), Instant::now());
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;
    let served = Served {
        route: route.as_ref().map(MatchedPath::as_str),
        status: response.status().as_u16(),
        seconds: started.elapsed().as_secs_f64(),
        time,
    };
    // If an outage has filled the queue, the visitor should not have to wait for room.
    if let Err(error) = sender.try_write(served) {
        eprintln!("a request was not recorded: {error}");
    }
    response
}

#[tokio::test]
async fn only_a_refused_order_fails_and_the_shutdown_delivers_every_request() {
    use qwp_testkit::{ColumnType, Kind, Receiver, Value};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let (server, listener) = (Receiver::ws(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    server.create_column("orders", "size", Kind::of(ColumnType::Short));
    let addr = listener.local_addr().unwrap();
    let visits = async move {
        for path in ["/orders/5", "/orders/99999", "/orders/6", "/missing"] {
            let mut stream = tokio::net::TcpStream::connect(addr).await.unwrap();
            stream.write_all(format!("POST {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
            stream.read_to_end(&mut Vec::new()).await.unwrap();
        }
    };
    serve(listener, &(server.conf() + "auto_flush=off;"), visits).await.unwrap();

    let rows = server.rows();
    let column = |name| Vec::from_iter(rows.iter().filter_map(|row| row.get(name).cloned()));
    assert_eq!(column("size"), [5, 6].map(Value::I16));
    assert_eq!(column("status"), [201, 422, 201, 404].map(Value::I32));
}
