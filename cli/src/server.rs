//! The flags that name a server.

use std::time::Duration;

use qwp_sender::{Builder, Error};

#[derive(clap::Args)]
pub struct Server {
    /// The connect string [default: $QDB_CLIENT_CONF, which other users cannot see]
    #[arg(long, value_name = "CONF")]
    to: Option<String>,
    /// Give up after this long without progress
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
}

impl Server {
    pub fn builder(&self) -> Result<Builder, Error> {
        self.to.as_deref().map_or_else(Builder::from_env, Builder::from_conf)
    }

    pub fn is_http(&self) -> bool {
        let conf = self.to.clone().or_else(|| std::env::var("QDB_CLIENT_CONF").ok());
        conf.is_some_and(|conf| {
            conf.split("::").next().is_some_and(|scheme| scheme.to_lowercase().contains("http"))
        })
    }

    pub fn timeout(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }
}
