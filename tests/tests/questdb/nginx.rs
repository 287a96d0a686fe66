//! A real nginx on loopback, with a certificate from `openssl req -x509`.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

pub struct Nginx {
    process: Child,
    dir: TempDir,
    plain: SocketAddr,
    tls: SocketAddr,
}

impl Nginx {
    /// `rules` go in its server block, where the name `backend` stands for `backend`, the zone `ten`
    /// allows ten requests a second, and the file `$fault` exists during [`Self::during_fault`].
    pub fn start(backend: SocketAddr, rules: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
                       -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem";
        let made = Command::new("openssl").args(request.split(' ')).current_dir(&dir).output();
        assert!(made.expect("openssl is needed").status.success());

        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [plain, tls] = listeners.map(|listener| listener.local_addr().unwrap());
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temp_paths = temp_paths.map(|it| format!("{it}_temp_path {it};")).concat();
        let conf = format!(
            "daemon off; master_process off; pid pid; events {{}}
             http {{
                 access_log access.log; {temp_paths}
                 limit_req_zone $binary_remote_addr zone=ten:1m rate=10r/s;
                 upstream backend {{ server {backend}; }}
                 map $http_upgrade $connection_header {{ default upgrade; '' close; }}
                 server {{
                     listen {plain}; listen {tls} ssl;
                     ssl_certificate cert.pem; ssl_certificate_key key.pem;
                     proxy_http_version 1.1;
                     proxy_set_header Upgrade $http_upgrade;
                     proxy_set_header Connection $connection_header;
                     set $fault {fault};
                     {rules}
                 }}
             }}",
            fault = dir.path().join("fault").display(),
        );
        std::fs::write(dir.path().join("nginx.conf"), conf).unwrap();
        // Debian keeps it outside an ordinary user's path.
        let path = std::env::var("PATH").unwrap_or_default() + ":/usr/sbin";
        let mut nginx = Command::new("nginx");
        nginx.env("PATH", path).args(["-c", "nginx.conf", "-e", "error.log", "-p"]).arg(dir.path());
        let mut process = nginx.stdin(Stdio::null()).spawn().expect("nginx is needed");
        qwp_tests::eventually(|| {
            assert!(process.try_wait().unwrap().is_none(), "nginx did not start");
            TcpStream::connect(tls).is_ok()
        });
        Self { process, dir, plain, tls }
    }

    /// `conf` as it is to go through nginx, without and with TLS.
    pub fn confs(&self, conf: &str) -> [String; 2] {
        let (scheme, rest) = conf.split_once("::").unwrap();
        let (_addr, keys) = rest.split_once(';').unwrap();
        let roots = self.file("cert.pem");
        [
            format!("{scheme}::addr={};{keys}", self.plain),
            format!("{scheme}s::addr={};tls_roots={};{keys}", self.tls, roots.display()),
        ]
    }

    /// Runs `work` with the fault on, and keeps that on until nginx has given `status` so often.
    pub fn during_fault<T>(&self, status: u16, times: usize, work: impl FnOnce() -> T) -> T {
        let before = self.answers(status);
        std::fs::write(self.file("fault"), "").unwrap();
        let outcome = work();
        qwp_tests::eventually(|| self.answers(status) >= before + times);
        std::fs::remove_file(self.file("fault")).unwrap();
        outcome
    }

    /// How often it has answered with `status`.
    pub fn answers(&self, status: u16) -> usize {
        let log = std::fs::read_to_string(self.file("access.log")).unwrap();
        log.matches(&format!("HTTP/1.1\" {status} ")).count()
    }

    fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
