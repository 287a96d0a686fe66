//! The link, driven by hand under a virtual clock.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::Write;
use std::rc::Rc;

use super::*;
use crate::frame::Role;
use crate::link::Pipe;
use crate::session::tests::Rig;

/// Their lines are just above [`OVERLAP_LEN`].
const ROWS: usize = OVERLAP_LEN / "t n=0i\n".len() + 1;

/// It takes all that is written, and gives the replies that are put into it.
#[derive(Clone, Default)]
struct Server(Rc<RefCell<VecDeque<u8>>>);

impl Pipe for Server {
    fn written(&self) -> u64 {
        0
    }
}

impl Read for Server {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let replies = &mut *self.0.borrow_mut();
        if replies.is_empty() {
            Err(io::ErrorKind::WouldBlock.into())
        } else {
            replies.read(buffer)
        }
    }
}

impl Write for Server {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn lines_are_written_ahead_only_if_their_connection_will_still_take_them() {
    for (name, millis, is_ahead) in
        [("questDB", 30, true), ("questDB", 60, false), ("nginx", 60, true)]
    {
        let (mut rig, server) = (Rig::new("http::addr=h;"), Server::default());
        let mut link = Client::default().link_on(Box::new(server.clone()), &rig.settings);
        assert_eq!(rig.session.poll_connect(rig.now), Some(0));
        rig.session.handle_connected(link.connection(), rig.now);
        let mut flush = |rig: &mut Rig| {
            rig.push(&[(Role::Loose, ROWS)]);
            while link.advance(&mut rig.session, rig.now).ok() == Some(Some(rig.now)) {}
            (link.request.units(), link.next.units())
        };

        assert_eq!(flush(&mut rig), (1, 0));
        rig.now += Duration::from_millis(millis);
        let reply = format!("HTTP/1.1 204 OK\r\nServer: {name}\r\n\r\n");
        server.0.borrow_mut().extend(reply.bytes());
        assert_eq!(flush(&mut rig), (1, 0));
        assert_eq!(flush(&mut rig), (1, usize::from(is_ahead)), "{name}, {millis} ms");
    }
}
