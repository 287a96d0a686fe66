//! Rows, from the setters to the wire, on WebSocket and UDP.

mod bad_input;
mod buffers;
mod clearing;
mod conflicts;
mod flushing;
mod groups;
mod handles;
mod model;
mod named_time;
mod official;
mod rig;
mod rollback;
mod sizes;
mod udp;
mod units;
