//! The producers that wait for room in the queue, first come first served.
//!
//! A place is a producer's and not a call's, since any flush of a producer takes all its rows. So
//! a future that nobody polls holds up no other call on the same producer.

use std::collections::VecDeque;

#[derive(Debug, Default)]
pub(super) struct Line {
    claims: VecDeque<Claim>,
    tickets: u64,
}

#[derive(Debug)]
pub(super) struct Claim {
    pub ticket: u64,
    pub producer: usize,
    /// The room that its rows took at its last try.
    pub bytes: u64,
    /// How many calls wait on it.
    calls: usize,
}

impl Line {
    pub fn first(&self) -> Option<&Claim> {
        self.claims.front()
    }

    pub fn has(&self, ticket: u64) -> bool {
        self.claims.iter().any(|claim| claim.ticket == ticket)
    }

    /// Adds a call to the producer's claim, which goes to the back if it is new. Returns its ticket.
    pub fn join(&mut self, producer: usize, bytes: u64) -> u64 {
        if let Some(claim) = self.claims.iter_mut().find(|claim| claim.producer == producer) {
            (claim.bytes, claim.calls) = (bytes, claim.calls + 1);
            return claim.ticket;
        }
        self.tickets += 1;
        self.claims.push_back(Claim { ticket: self.tickets, producer, bytes, calls: 1 });
        self.tickets
    }

    /// Takes a call off its claim, which goes with the last.
    pub fn leave(&mut self, ticket: u64) {
        self.claims.retain_mut(|claim| {
            claim.calls -= usize::from(claim.ticket == ticket);
            claim.calls > 0
        });
    }

    /// Removes the claim of a producer whose rows are now queued, and returns its ticket.
    pub fn serve(&mut self, producer: usize) -> Option<u64> {
        let index = self.claims.iter().position(|claim| claim.producer == producer)?;
        self.claims.remove(index).map(|claim| claim.ticket)
    }
}
