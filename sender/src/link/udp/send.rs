//! Hands datagrams to the kernel, many in one call where it can.

use std::io;

use mio::net::UdpSocket;

/// Sends some of `datagrams`, of which there is at least one, and says how many.
#[cfg(target_os = "linux")]
pub(super) fn some<'a>(
    socket: &UdpSocket,
    datagrams: impl Iterator<Item = &'a [u8]>,
) -> io::Result<usize> {
    use rustix::io::Errno;
    use rustix::net::{MMsgHdr, SendAncillaryBuffer, SendFlags, sendmmsg};

    const BATCH: usize = 64;
    let slices: Vec<_> =
        datagrams.take(BATCH).map(|datagram| [io::IoSlice::new(datagram)]).collect();
    let mut controls: Vec<_> = slices.iter().map(|_| SendAncillaryBuffer::default()).collect();
    let mut headers: Vec<_> =
        slices.iter().zip(&mut controls).map(|(slice, none)| MMsgHdr::new(slice, none)).collect();
    match sendmmsg(socket, &mut headers, SendFlags::empty()) {
        // A sandbox may filter the call out.
        Err(Errno::NOSYS | Errno::PERM) => one(socket, slices.iter().map(|[slice]| &slice[..])),
        sent => Ok(sent?),
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) use one as some;

pub(super) fn one<'a>(
    socket: &UdpSocket,
    mut datagrams: impl Iterator<Item = &'a [u8]>,
) -> io::Result<usize> {
    datagrams.next().map_or(Ok(0), |datagram| socket.send(datagram).map(|_| 1))
}
