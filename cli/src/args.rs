//! The command line.

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand, ValueEnum};

use crate::server::Server;

const EXIT_CODES: &str = "\
Exit codes:
  0  all is well
  1  a file, a slot or a letter cannot be found or read
  2  the command line or the connect string is wrong, or a file needs a flag
  3  there is damage, or rows were refused or set aside
  4  the server did not take the rows; those of a spool are still kept
  5  a sender is using the slot";

/// Load files into QuestDB, and look after the disk spool of qwp-sender and its dead letters.
#[derive(Parser)]
#[command(version, after_help = EXIT_CODES)]
pub struct Args {
    /// Print JSON, one object a line
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Load CSV, JSON lines or Parquet into a table
    Load(Box<crate::load::Options>),
    /// Show the backlog, its age, its tables and any damage
    Show {
        /// A slot (<sf_dir>/<sender_id>), or an sf_dir for all its slots
        path: PathBuf,
        /// Leave out tables and damage, which take reading the whole backlog
        #[arg(long)]
        quick: bool,
    },
    /// Read and decode everything, and say whether it is intact
    Verify {
        /// A slot (<sf_dir>/<sender_id>), or an sf_dir for all its slots
        path: PathBuf,
    },
    /// Deliver the backlog of a slot that no sender is using
    Drain {
        /// The directory <sf_dir>/<sender_id>
        slot: PathBuf,
        #[command(flatten)]
        server: Server,
    },
    /// List, print, retry or delete dead letters
    #[command(subcommand)]
    Dead(Dead),
    /// Stand in for a server, and print the rows that arrive without storing them
    Listen(Listen),
}

#[derive(Subcommand)]
pub enum Dead {
    /// List the letters, with their reasons
    List {
        /// The directory <sf_dir>/<sender_id>
        slot: PathBuf,
        #[command(flatten)]
        filter: Filter,
        /// One line for all the letters with the same tables and a like reason
        #[arg(long)]
        summary: bool,
    },
    /// Print the rows of letters
    Print {
        #[command(flatten)]
        choice: Choice,
        /// Print one table's rows as flat JSON lines, to be edited and loaded again
        #[arg(long)]
        rows: bool,
        /// With --rows, the field for a row's time
        #[arg(long, value_name = "NAME", default_value = "timestamp", requires = "rows")]
        time: String,
    },
    /// Send letters again, and keep only the rows that the server refuses
    Retry {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        server: Server,
        /// Also send rows whose DEDUP keys the table has by now, over what may be newer
        #[arg(long)]
        overwrite: bool,
    },
    /// Delete letters for good
    Delete(Choice),
}

#[derive(clap::Args)]
pub struct Choice {
    /// The directory <sf_dir>/<sender_id>
    pub slot: PathBuf,
    /// The letters' ids, as `qwp dead list` shows them
    #[arg(required_unless_present_any = ["all", "table"], conflicts_with = "all")]
    pub ids: Vec<u64>,
    /// Every letter
    #[arg(long)]
    pub all: bool,
    #[command(flatten)]
    pub filter: Filter,
}

#[derive(clap::Args)]
pub struct Filter {
    /// Only letters with a row in this table; may be repeated
    #[arg(long, value_name = "NAME")]
    pub table: Vec<String>,
}

#[derive(clap::Args)]
pub struct Listen {
    /// The protocol to speak
    #[arg(long, value_enum, default_value_t = Scheme::Ws)]
    pub scheme: Scheme,
    /// The address to listen on [default: 127.0.0.1:9000, or :9007 for udp]
    #[arg(long, value_name = "IP:PORT")]
    pub bind: Option<SocketAddr>,
    /// Exit once this many rows have arrived and their senders have left
    #[arg(long, value_name = "COUNT")]
    pub rows: Option<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Scheme {
    Ws,
    Udp,
    Http,
}

impl Args {
    /// Exits if the arguments are wrong.
    pub fn from_env() -> Self {
        let args: Vec<OsString> = std::env::args_os().collect();
        // Errors repeat a stray argument or a path, and this one may hold a password.
        if args.windows(2).any(|pair| pair[0] != "--to" && is_stray_conf(&pair[1])) {
            let advice = "a connect string goes in quotes after --to, or in QDB_CLIENT_CONF";
            Self::command().error(ErrorKind::UnknownArgument, advice).exit();
        }
        Self::parse_from(args)
    }
}

fn is_stray_conf(arg: &OsString) -> bool {
    let arg = arg.to_string_lossy();
    let holds_secret = ["password=", "pass=", "token="].iter().any(|key| arg.contains(key));
    !arg.starts_with("--to=") && (holds_secret || (arg.contains("::") && arg.contains('=')))
}
