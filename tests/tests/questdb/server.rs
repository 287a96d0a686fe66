//! A QuestDB of the suite's own, and SQL on it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use qwp_sender::Builder;
use serde_json::Value as Json;

use crate::PATIENCE;

pub const USER: &str = "admin";
pub const PASSWORD: &str = "quest";
const AUTHORIZATION: &str = "Basic YWRtaW46cXVlc3Q=";

/// For the tests that leave the server as it is. Each has tables of its own.
pub static SHARED: LazyLock<Server> = LazyLock::new(|| Server::start(&[]));

/// The script ends the server when its input closes, so none outlives this process.
pub struct Server {
    script: Child,
    addr: SocketAddr,
    /// The path that its console, and so its SQL, is under.
    console: String,
}

pub fn scheme() -> String {
    std::env::var("QUESTDB_SCHEME").unwrap_or_else(|_| "http".into())
}

impl Server {
    pub fn start(settings: &[(&str, &str)]) -> Self {
        let addr = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let script =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/questdb-server"))
                .args([&addr.port().to_string(), "--piped"])
                .envs([("QDB_HTTP_USER", USER), ("QDB_HTTP_PASSWORD", PASSWORD)])
                // A short life does not repay the optimizing compiler.
                .env("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
                .envs(settings.iter().copied())
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn();
        let console = settings.iter().find(|(name, _)| name.ends_with("WEB_CONSOLE"));
        let console = console.map_or("", |(_, path)| path).to_owned();
        let mut server = Self { script: script.unwrap(), addr, console };
        server.wait_until_up();
        server
    }

    /// Returns once it is dead. It is then on its way up again, with the same data.
    pub fn kill_and_restart(&mut self) {
        writeln!(self.script.stdin.as_ref().unwrap()).unwrap();
        let mut line = String::new();
        BufReader::new(self.script.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        assert_eq!(line, "killed\n");
    }

    pub fn wait_until_up(&mut self) {
        let deadline = Instant::now() + PATIENCE;
        while self.get("/ping").is_err() {
            assert!(self.script.try_wait().unwrap().is_none(), "the server's script failed");
            assert!(Instant::now() < deadline, "the server did not come up");
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    pub fn conf(&self) -> String {
        let (scheme, addr, millis) = (scheme(), self.addr, PATIENCE.as_millis());
        format!(
            "{scheme}::addr={addr};username={USER};password={PASSWORD};close_flush_timeout_millis={millis};"
        )
    }

    pub fn builder(&self) -> Builder {
        Builder::from_conf(&self.conf()).unwrap()
    }

    /// The server's whole answer, which may be an error.
    pub fn exec(&self, query: &str) -> Json {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        // The server leaves some control characters unescaped.
        let escape = |c: char| if c < ' ' { format!("\\u{:04x}", c as u32) } else { c.into() };
        let body = self.get(&format!("{}/exec?query={encoded}", self.console)).unwrap();
        let body: String = String::from_utf8(body).unwrap().chars().map(escape).collect();
        serde_json::from_str(&body).unwrap_or_else(|cause| panic!("{query}: {cause}: {body}"))
    }

    /// The rows that `query` gives, as an array of arrays.
    pub fn sql(&self, query: &str) -> Json {
        let mut answer = self.exec(query);
        assert!(answer["error"].is_null(), "{answer}");
        answer["dataset"].take()
    }

    /// Selects from a table, once all that was written to it is visible.
    pub fn select(&self, what: &str, table: &str) -> Json {
        self.sql(&format!("select wait_wal_table('{table}')"));
        self.sql(&format!("select {what} from \"{table}\""))
    }

    /// Creates a table whose designated timestamp is `ts`.
    pub fn create(&self, table: &str, columns: &str, options: &str) {
        self.sql(&format!(
            "create table {table} ({columns}, ts timestamp) timestamp(ts) partition by day wal {options}"
        ));
    }

    fn get(&self, target: &str) -> std::io::Result<Vec<u8>> {
        let mut stream = TcpStream::connect(self.addr)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let request = format!(
            "GET {target} HTTP/1.1\r\nHost: test\r\nAuthorization: {AUTHORIZATION}\r\n\r\n"
        );
        stream.write_all(request.as_bytes())?;
        let (mut reader, mut body) = (BufReader::new(stream), Vec::new());
        let line = |reader: &mut BufReader<_>| {
            reader.lines().next().unwrap_or(Err(std::io::ErrorKind::UnexpectedEof.into()))
        };
        let is_empty = line(&mut reader)?.starts_with("HTTP/1.1 204");
        while !line(&mut reader)?.is_empty() {}
        while !is_empty && let len @ 1.. = u64::from_str_radix(&line(&mut reader)?, 16).unwrap() {
            reader.by_ref().take(len).read_to_end(&mut body)?;
            line(&mut reader)?;
        }
        Ok(body)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes the script's input first.
        let _ = self.script.wait();
    }
}
