//! The three senders behind one set of blocking methods.

use std::sync::LazyLock;

use qwp_sender::{AsyncSender, Buffer, Receipt, Record, Sender, SharedSender, Timestamp};
use tokio::runtime::Runtime;

use super::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Front {
    Single,
    Shared,
    Async,
}

pub const FRONTS: [Front; 3] = [Front::Single, Front::Shared, Front::Async];
pub const SHARED_FRONTS: [Front; 2] = [Front::Shared, Front::Async];

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Record)]
#[qwp(table = "t")]
pub struct Numbered {
    pub n: i64,
}

pub enum Any {
    Single(Box<Sender>),
    Shared(SharedSender),
    Async(AsyncSender),
}

/// Evaluates `$call` for whichever sender it is. After `await`, an async sender's is awaited.
macro_rules! on_any {
    ($any:expr, $($wait:ident)? |$sender:ident| $call:expr) => {
        match $any {
            Any::Single($sender) => $call,
            Any::Shared($sender) => $call,
            Any::Async($sender) => RUNTIME.block_on(async { $call$(.$wait)? }),
        }
    };
}

impl Front {
    pub fn connect(self, builder: &Builder) -> Any {
        println!("{self:?}");
        match self {
            Self::Single => Any::Single(builder.connect().unwrap().into()),
            Self::Shared => Any::Shared(builder.connect_shared().unwrap()),
            Self::Async => Any::Async(RUNTIME.block_on(builder.connect_async()).unwrap()),
        }
    }
}

impl Any {
    pub fn another(&self) -> Self {
        match self {
            Self::Single(_) => panic!("a `Sender` has no clones"),
            Self::Shared(sender) => Self::Shared(sender.clone()),
            Self::Async(sender) => Self::Async(sender.clone()),
        }
    }

    pub fn on_another_thread<T: Send>(&self, work: impl FnOnce(&mut Self) -> T + Send) -> T {
        let mut clone = self.another();
        std::thread::scope(|scope| scope.spawn(move || work(&mut clone)).join().unwrap())
    }

    pub fn store(&mut self, n: i64, timeout: Duration) -> Result<(), Error> {
        on_any!(self, await |sender| sender.store(&Numbered { n }, timeout))
    }

    pub fn store_group(&mut self, numbers: Range<i64>) -> Result<(), Error> {
        on_any!(self, await |sender| {
            let mut group = sender.group();
            group.write_all(numbers.map(|n| Numbered { n }))?;
            group.store(PATIENCE)
        })
    }

    pub fn append(&mut self, buffer: &Buffer) -> Result<(), Error> {
        on_any!(self, await |sender| sender.append(buffer))
    }

    pub fn try_write(&mut self, n: i64) -> Result<(), Error> {
        on_any!(self, await |sender| sender.table("t").column("n", n).at(Timestamp::now()))
    }

    #[track_caller]
    pub fn write(&mut self, numbers: Range<i64>) {
        numbers.into_iter().try_for_each(|n| self.try_write(n)).unwrap();
    }

    /// Commits a group, in the tables `even` and `odd`.
    pub fn try_group(&mut self, numbers: impl IntoIterator<Item = i64>) -> Result<Receipt, Error> {
        on_any!(self, await |sender| {
            let mut group = sender.group();
            for n in numbers {
                group.table(if n % 2 == 0 { "even" } else { "odd" }).column("n", n).at_now()?;
            }
            group.commit()
        })
    }

    #[track_caller]
    pub fn group(&mut self, numbers: Range<i64>) -> Receipt {
        self.try_group(numbers).unwrap()
    }

    pub fn flush(&mut self) -> Result<Receipt, Error> {
        on_any!(self, await |sender| sender.flush())
    }

    /// Writes and flushes.
    #[track_caller]
    pub fn send(&mut self, numbers: Range<i64>) -> Receipt {
        self.write(numbers);
        self.flush().unwrap()
    }

    /// Writes, flushes and waits.
    #[track_caller]
    pub fn deliver(&mut self, numbers: Range<i64>) -> Result<(), Error> {
        let receipt = self.send(numbers);
        self.wait(receipt)
    }

    pub fn rollback(&mut self) -> Result<(), Error> {
        on_any!(self, await |sender| sender.rollback())
    }

    pub fn wait(&self, receipt: Receipt) -> Result<(), Error> {
        on_any!(self, await |sender| sender.wait(receipt, PATIENCE))
    }

    pub fn outcome(&self, receipt: Receipt) -> Outcome {
        on_any!(self, |sender| sender.outcome(receipt))
    }

    pub fn handle(&self) -> Handle {
        on_any!(self, |sender| sender.handle())
    }

    pub fn close(self) -> Result<(), Error> {
        on_any!(self, await |sender| sender.close())
    }
}
