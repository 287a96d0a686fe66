//! Plays the I/O thread, the producer, the network and the operator, jumping from deadline to
//! deadline.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::http::Http;
use super::model::Model;
use super::plan::{CALM, Plan, pick};
use super::server::{self, SimulatedLink, fault, http_code};
use super::websocket::WebSocket;
use crate::config::{Settings, Transport};
use crate::error::{Error, ErrorKind};
use crate::link::HttpClient;
use crate::queue::Progress;
use crate::schema::Shape;
use crate::session::{
    Answer, Cause, ConnectFailure, LookUp, LookUpEnd, ProbeEnd, Session, SqlFailure,
};
use crate::status::State;

/// Far more than any plan needs, so reaching it means that a recovery does not end.
const MAX_STEPS: usize = 100_000;

pub struct World {
    model: Rc<RefCell<Model>>,
    settings: Settings,
    session: Session,
    link: Option<Box<dyn SimulatedLink>>,
    http: HttpClient,
    /// The answer to the probe that is out, and when it arrives.
    answer: Option<(Duration, Answer)>,
    /// The look-ups that are out, each with the time of its end.
    look_ups: Vec<(Duration, LookUp)>,
    start: Instant,
    now: Duration,
    frames_left: usize,
    next_write: Duration,
    next_order: Option<Duration>,
    /// When rows were last settled or a halt was ended, and the connects since.
    busy_since: (Duration, u64),
    connects: u128,
    /// Likewise the probes in a row that have shown no row to be good or bad.
    idle_probes: u128,
    alarms: u64,
}

impl World {
    pub fn new(mut plan: Plan) -> Self {
        let (settings, frames_left, seed) =
            (plan.settings.clone(), plan.frames, plan.random.u64(..));
        let (model, start) = (Rc::new(RefCell::new(Model::new(plan))), Instant::now());
        Self {
            session: Session::new(
                &settings,
                Default::default(),
                Box::new(model.clone()),
                0,
                seed,
                start,
            ),
            model,
            settings,
            link: None,
            http: HttpClient::default(),
            answer: None,
            look_ups: Vec::new(),
            start,
            now: Duration::ZERO,
            frames_left,
            next_write: Duration::ZERO,
            next_order: None,
            busy_since: (Duration::ZERO, 0),
            connects: 0,
            idle_probes: 0,
            alarms: 0,
        }
    }

    pub fn run(mut self) -> Rc<RefCell<Model>> {
        for _ in 0..MAX_STEPS {
            self.model.borrow_mut().is_calm = self.now >= CALM;
            self.produce();
            self.connect();
            if let Some((_, answer)) = self.answer.take_if(|(at, _)| *at <= self.now) {
                self.session.handle_answer(answer, self.instant());
            }
            if let Some(link) = &mut self.link
                && let Err(failure) = link.drive(&mut self.session, &self.model, self.now)
            {
                self.session.handle_failure(failure, self.instant());
            }
            self.link.take_if(|_| !self.session.is_connected());
            self.look_up();
            self.probe();
            let progress = self.session.progress();
            self.audit(&progress);
            if self.frames_left == 0 && self.model.borrow().is_drained() {
                let is_locked_out = is_denied(&progress) && !self.session.is_connected();
                assert!(
                    progress.stats.state != State::Stalled || is_locked_out,
                    "stalled on nothing"
                );
                self.model.borrow_mut().close();
                return self.model;
            }
            self.operate(progress.stats.state);
            self.now = self.next_deadline().max(self.now);
        }
        panic!("no end after {:?}: {:?}", self.now, self.session.progress());
    }

    fn instant(&self) -> Instant {
        self.start + self.now
    }

    fn produce(&mut self) {
        let model = &mut *self.model.borrow_mut();
        while self.frames_left > 0 && self.next_write <= self.now {
            self.frames_left -= 1;
            model.write_planned(self.frames_left == 0);
            self.next_write +=
                Duration::from_millis(pick(&mut model.plan.random, [0, 0, 0, 2, 150]));
        }
    }

    fn connect(&mut self) {
        let now = self.instant();
        if self.session.poll_connect(now).is_none() {
            return;
        }
        self.connects += 1;
        let mut model = self.model.borrow_mut();
        let (is_calm, plan) = (model.is_calm, &mut model.plan);
        let failure =
            (!is_calm && plan.one_in(plan.fault_odds)).then(|| match plan.random.bool() {
                _ if plan.mishap(4) => ConnectFailure::Terminal(fault()),
                _ if plan.mishap(4) => {
                    ConnectFailure::Denied(Error::new(ErrorKind::NotAllowed, "no"))
                }
                true if plan.one_in(4) => ConnectFailure::TurnedAway(fault(), plan.delay()),
                true => ConnectFailure::Transient(fault()),
                false => {
                    ConnectFailure::WrongRole { is_catching_up: plan.random.bool(), error: fault() }
                }
            });
        if let Some(failure) = failure {
            drop(model);
            return self.session.handle_connect_failure(failure, now);
        }
        let link: Box<dyn SimulatedLink> = match self.settings.transport {
            Transport::Http => Box::new(Http::new(&self.http, &mut model, self.start)),
            _ => Box::new(WebSocket::new(&mut model, self.start, self.now)),
        };
        drop(model);
        self.session.handle_connected(link.connection(), now);
        self.link = Some(link);
    }

    /// Look-ups are slow or fail now and then, which parks rows and must not reorder them.
    fn look_up(&mut self) {
        let now = self.instant();
        let model = &mut *self.model.borrow_mut();
        let (is_calm, plan) = (model.is_calm, &mut model.plan);
        for (_, look_up) in self.look_ups.extract_if(.., |(at, _)| *at <= self.now) {
            let end = match plan.random.u8(..16) {
                0 if !is_calm => LookUpEnd::Failed(SqlFailure::Broken(fault())),
                1 if !is_calm => LookUpEnd::Failed(SqlFailure::Refused(fault())),
                2 if !is_calm => LookUpEnd::Failed(SqlFailure::Blocked(fault(), plan.delay())),
                _ => LookUpEnd::Found(Shape::of_new_table()),
            };
            self.session.handle_look_up(look_up, end, now);
        }
        while let Some(look_up) = self.session.poll_look_up(now) {
            let delay = Duration::from_millis(pick(&mut plan.random, [0, 1, 1, 1, 5, 80, 2500]));
            self.look_ups.push((self.now + delay, look_up));
        }
    }

    fn probe(&mut self) {
        let Some(probe) = self.session.poll_probe(self.instant()) else { return };
        let model = &mut *self.model.borrow_mut();
        let delay = Duration::from_millis(pick(&mut model.plan.random, [0, 1, 1, 5, 50]));
        let answer = server::answer(&probe, model, self.now);
        let is_of_data = matches!(answer.end, ProbeEnd::Refused(Cause::Server(status), _) if http_code(status) == 400);
        self.idle_probes = if answer.passed > 0 || is_of_data { 0 } else { self.idle_probes + 1 };
        assert!(self.answer.replace((self.now + delay, answer)).is_none(), "two probes are out");
    }

    fn audit(&mut self, progress: &Progress) {
        self.model.borrow_mut().audit(progress);
        let (stats, retry) = (&progress.stats, self.settings.retry);
        let settled =
            stats.rows_acked + stats.rows_set_aside + stats.rows_discarded + progress.mark;
        if settled != self.busy_since.1 || stats.state == State::Halted {
            self.busy_since = (self.now, settled);
            self.connects = 0;
            self.idle_probes = 0;
        }
        // Only the search for a bad row may reconnect without a pause, once for each halving.
        let rounds = (self.now - self.busy_since.0).as_millis() / retry.initial_backoff.as_millis();
        assert!(
            self.connects <= 10 + (rounds + 1) * self.settings.hosts.len() as u128,
            "a hot loop"
        );

        assert!(self.idle_probes <= 60 + rounds, "a hot loop of probes");

        // Rows that fail are set aside only once others of their table pass.
        let is_new =
            std::mem::replace(&mut self.alarms, progress.alarm.count) != progress.alarm.count;
        let is_stalled = is_new && stats.state == State::Stalled && !is_denied(progress);
        if is_stalled && self.frames_left == 0 && self.now >= CALM {
            self.model.borrow_mut().write_good_rows();
        }
    }

    fn operate(&mut self, state: State) {
        if state != State::Halted {
            self.next_order = None;
            return;
        }
        let roll = self.model.borrow_mut().plan.random.u64(..3000);
        if *self.next_order.get_or_insert(self.now + Duration::from_millis(roll)) <= self.now {
            match roll % 2 {
                0 => self.session.resume(self.instant()),
                _ => self.session.discard(self.instant()),
            }
            // If that halted again, the next step must see to it.
            self.next_order =
                (self.session.progress().stats.state == State::Halted).then_some(self.now);
        }
    }

    fn next_deadline(&mut self) -> Duration {
        let session = self.session.poll_deadline(self.instant());
        let since_start = |at: Instant| at - self.start;
        let link = self.link.iter().map(|link| link.deadline());
        let write = (self.frames_left > 0).then_some(self.next_write);
        let others = [
            session.map(since_start),
            self.next_order,
            write,
            self.answer.as_ref().map(|(at, _)| *at),
            self.look_ups.iter().map(|(at, _)| *at).min(),
        ];
        link.chain(others).flatten().min().expect("rows are queued, and nothing will ever wake")
    }
}

fn is_denied(progress: &Progress) -> bool {
    progress.cause.as_ref().is_some_and(|cause| cause.kind() == ErrorKind::NotAllowed)
}
