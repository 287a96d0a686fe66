//! The receiver, driven by raw clients.

mod client;
mod faults;
mod ilp;
mod ilp_lines;
mod lifecycle;
mod messages;
mod udp;
mod websocket;
