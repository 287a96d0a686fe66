//! An axum service that records each request, and loses none of them when it shuts down.
//!
//! `cargo run --example web_service`, fetch the address that it prints, and press Ctrl-C.

use std::time::Instant;

use axum::extract::{MatchedPath, Path, Request, State};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::{Router, routing::get};
use qwp_examples::Target;
use qwp_sender::{AsyncSender, Record, Stats, Timestamp};
use qwp_testkit::Scheme;
use tokio::net::TcpListener;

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
    println!("try http://{}/hello/world, then press Ctrl-C", listener.local_addr()?);
    let stats = serve(listener, &target.conf, async { _ = tokio::signal::ctrl_c().await }).await?;
    println!("{} requests recorded", stats.rows_acked);
    Ok(())
}

async fn serve(
    listener: TcpListener,
    conf: &str,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> anyhow::Result<Stats> {
    let sender = AsyncSender::connect(conf).await?;
    let app = Router::new()
        .route("/hello/{name}", get(async |Path(name): Path<String>| format!("hello, {name}\n")))
        .layer(middleware::from_fn_with_state(sender.clone(), record));
    axum::serve(listener, app).with_graceful_shutdown(shutdown).await?;

    // The last request has been answered, so this delivers the last row.
    sender.clone().close().await?;
    Ok(sender.stats())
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
async fn the_shutdown_delivers_every_request() {
    use qwp_testkit::{Receiver, Value};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let (server, listener) = (Receiver::ws(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let addr = listener.local_addr().unwrap();
    let visits = async move {
        for path in ["/hello/world", "/missing"] {
            let mut stream = tokio::net::TcpStream::connect(addr).await.unwrap();
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
            stream.read_to_end(&mut Vec::new()).await.unwrap();
        }
    };
    serve(listener, &(server.conf() + "auto_flush=off;"), visits).await.unwrap();

    let rows = server.rows();
    let seen: Vec<_> = rows.iter().map(|row| (row.get("route"), row.get("status"))).collect();
    let route = Value::Symbol("/hello/{name}".into());
    assert_eq!(seen, [(Some(&route), Some(&Value::I32(200))), (None, Some(&Value::I32(404)))]);
}
