//! A WebSocket connection, frame by frame. A library's server would hide what this one must
//! refuse, such as fragments.

use std::fmt::Display;
use std::io::{self, Cursor};

use qwp_protocol::Response;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use crate::acks::Acks;
use crate::fault::{Event, Fault};
use crate::ingest::Ingest;
use crate::link::{Link, hang_up};
use crate::sync::lock;
use crate::tables::Refusal;
use crate::upgrade::Upgrade;

const MAX_CONTROL_LEN: u64 = 125;

struct Session<'l, 'a> {
    link: &'l mut Link<'a>,
    ingest: Ingest<'a>,
    acks: Acks,
    max_message_len: usize,
    /// The number of the message in hand; -1 before the first.
    sequence: i64,
    /// Whether messages are dropped unread, as after a refusal.
    discarding: bool,
}

/// Answers the upgrade and serves the connection until it ends.
pub(crate) fn serve(link: &mut Link<'_>, upgrade: Upgrade) -> io::Result<()> {
    let Upgrade { mut response, max_message_len, durable_acks, fault } = upgrade;
    if link.lift(&Fault::Ping) {
        response.extend(frame(OpCode::Control(Control::Ping), b"ping"));
    }
    link.write(&response)?;
    let (ingest, acks) = (Ingest::new(link.shared), Acks::new(durable_acks));
    let mut session =
        Session { link, ingest, acks, max_message_len, sequence: -1, discarding: false };
    if let Some(fault) = fault {
        session.play(fault)?;
    }
    loop {
        let (opcode, payload) = session.read_frame()?;
        session.handle(opcode, &payload)?;
    }
}

fn frame(opcode: OpCode, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    _ = FrameHeader { opcode, ..FrameHeader::default() }.format(payload.len() as u64, &mut bytes);
    bytes.extend_from_slice(payload);
    bytes
}

fn unmask(payload: &mut [u8], mask: [u8; 4]) {
    let (words, rest) = payload.as_chunks_mut();
    let wide = u128::from(u32::from_le_bytes(mask)) * (u128::MAX / u128::from(u32::MAX));
    words.iter_mut().for_each(|word| *word = (u128::from_le_bytes(*word) ^ wide).to_le_bytes());
    rest.iter_mut().zip(mask.iter().cycle()).for_each(|(byte, key)| *byte ^= key);
}

impl Session<'_, '_> {
    fn read_frame(&mut self) -> io::Result<(OpCode, Vec<u8>)> {
        loop {
            let mut cursor = Cursor::new(&self.link.input);
            let (parsed, start) = (FrameHeader::parse(&mut cursor), cursor.position() as usize);
            if let Some((header, len)) = parsed.or_else(|error| self.drop_over(error))? {
                let mask = self.check(&header, len)?;
                let end = start + len as usize;
                if let Some(mut payload) = self.link.input.get(start..end).map(<[u8]>::to_vec) {
                    self.link.input.drain(..end);
                    unmask(&mut payload, mask);
                    return Ok((header.opcode, payload));
                }
            }
            if !self.link.try_read()? {
                self.flush()?;
                self.link.wait()?;
            }
        }
    }

    /// The mask of a frame that may be read. Any other ends the connection.
    fn check(&mut self, header: &FrameHeader, len: u64) -> io::Result<[u8; 4]> {
        let Some(mask) = header.mask else { return self.drop_over("a frame is not masked") };
        let cap = self.max_message_len;
        match header.opcode {
            _ if header.rsv1 || header.rsv2 || header.rsv3 => {
                self.drop_over("a frame has a reserved bit set")
            }
            OpCode::Control(_) if header.is_final && len <= MAX_CONTROL_LEN => Ok(mask),
            OpCode::Control(_) => self.drop_over("a control frame is fragmented or too long"),
            OpCode::Data(Data::Text) => self.close_over(1003, "a frame is text"),
            OpCode::Data(data) if data != Data::Binary || !header.is_final => {
                self.close_over(1002, "a message is fragmented")
            }
            OpCode::Data(_) if len > cap as u64 => {
                self.close_over(1009, format!("a message has {len} bytes, and the cap is {cap}"))
            }
            OpCode::Data(_) => Ok(mask),
        }
    }

    fn handle(&mut self, opcode: OpCode, payload: &[u8]) -> io::Result<()> {
        let is_held = self.link.has(&Fault::HoldDurableAcks);
        let tables = &self.link.shared.tables;
        self.acks.report_durable(is_held, |table, txn| lock(tables).has_committed(table, txn));
        match opcode {
            OpCode::Data(_) => {
                // In this order, a message is in the log before its ack is sent, and whoever waits
                // for it finds its rows committed and its fault used.
                let fault = self.handle_message(payload);
                self.link.shared.record_message(payload);
                if self.link.lift(&Fault::Ping) {
                    self.link.write(&frame(OpCode::Control(Control::Ping), b"ping"))?;
                }
                match fault {
                    Some(fault) => self.play(fault),
                    None => self.send_ready(),
                }
            }
            OpCode::Control(Control::Ping) => {
                self.link.shared.record(|log| log.pings += 1);
                self.flush()?;
                self.link.write(&frame(OpCode::Control(Control::Pong), payload))
            }
            OpCode::Control(Control::Close) => self.handle_close(payload),
            OpCode::Control(_) => {
                self.link.shared.record(|log| log.pongs += 1);
                Ok(())
            }
        }
    }

    fn handle_close(&mut self, payload: &[u8]) -> io::Result<()> {
        let (code, reason) = payload.split_at(payload.len().min(2));
        self.link.close_code = code.try_into().ok().map(u16::from_be_bytes);
        let is_allowed = self.link.close_code.is_some_and(|it| CloseCode::from(it).is_allowed());
        if !payload.is_empty() && (!is_allowed || str::from_utf8(reason).is_err()) {
            return self.drop_over("a Close frame is malformed");
        }
        self.flush()?;
        self.link.finish(&frame(OpCode::Control(Control::Close), code))?;
        hang_up()
    }

    /// Takes a message in, and returns what is to happen instead of its ack.
    fn handle_message(&mut self, bytes: &[u8]) -> Option<Fault> {
        self.sequence += 1;
        if self.discarding {
            return None;
        }
        self.try_message(bytes).unwrap_or_else(|refusal| Some(self.link.shared.refuse(refusal)))
    }

    fn try_message(&mut self, bytes: &[u8]) -> Result<Option<Fault>, Refusal> {
        let (message, rows) = self.ingest.decode(bytes)?;
        let fault = self.link.fault_at(Event::Message(&rows)).map(|(fault, _)| fault);
        let closes_group = self.ingest.is_in_group();
        if fault == Some(Fault::DisconnectAfterCommit) {
            _ = self.ingest.append(&message, rows);
        } else if fault.is_none()
            && let Some(tables) = self.ingest.append(&message, rows)?
        {
            self.acks.commit(self.sequence, tables);
            if closes_group {
                self.acks.acknowledge();
            }
        }
        Ok(fault)
    }

    fn play(&mut self, fault: Fault) -> io::Result<()> {
        self.discarding = true;
        self.flush()?;
        match fault {
            Fault::Refuse(status, text) => {
                self.link.shared.record(|log| log.last_refusal = Some(text.clone()));
                self.acks.push(&Response::Error {
                    status,
                    sequence: self.sequence,
                    text: text.into(),
                });
            }
            Fault::Reply(bytes) => self.acks.ready.push(bytes),
            Fault::Raw(bytes) => self.link.finish(&bytes)?,
            Fault::Silence => self.link.mute(),
            Fault::Close(code) => self.close(code)?,
            _ => return hang_up(),
        }
        self.send_ready()
    }

    fn flush(&mut self) -> io::Result<()> {
        self.acks.acknowledge();
        self.send_ready()
    }

    fn send_ready(&mut self) -> io::Result<()> {
        if self.link.has(&Fault::HoldAcks) {
            return Ok(());
        }
        let frames =
            self.acks.ready.drain(..).flat_map(|it| frame(OpCode::Data(Data::Binary), &it));
        self.link.write(&frames.collect::<Vec<_>>())
    }

    fn close(&mut self, code: u16) -> io::Result<()> {
        self.link.finish(&frame(OpCode::Control(Control::Close), &code.to_be_bytes()))
    }

    fn close_over<T>(&mut self, code: u16, violation: impl Display) -> io::Result<T> {
        self.link.shared.record_violation(violation);
        self.flush()?;
        self.close(code)?;
        self.link.drain()
    }

    fn drop_over<T>(&self, violation: impl Display) -> io::Result<T> {
        self.link.shared.record_violation(violation);
        hang_up()
    }
}
