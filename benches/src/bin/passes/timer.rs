//! Times the stages of compiling, through the spans that the crates emit.

use std::fmt::Debug;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

/// What one compilation took.
#[derive(Default)]
pub(crate) struct Times {
    /// The time in each span but not in those within it, summed by name, in order of ending.
    pub stages: Vec<(String, Duration)>,
    /// The most nodes that the graph had after any pass.
    pub nodes: u64,
    names: Vec<String>,
    /// When each open span began, and the time of those that it has held.
    open: Vec<(Instant, Duration)>,
}

/// Runs `work` on this thread, and times its stages.
pub(crate) fn time<T>(work: impl FnOnce() -> T) -> (T, Times) {
    let timer = Arc::new(Timer::default());
    let result = tracing::subscriber::with_default(timer.clone(), work);
    (result, std::mem::take(&mut timer.times()))
}

#[derive(Default)]
struct Timer(Mutex<Times>);

impl Timer {
    fn times(&self) -> MutexGuard<'_, Times> {
        self.0.lock().expect("nothing panics while it holds the lock")
    }
}

impl Visit for Times {
    fn record_str(&mut self, field: &Field, value: &str) {
        if let ("name", Some(name)) = (field.name(), self.names.last_mut()) {
            *name = value.into();
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        if field.name() == "nodes" {
            self.nodes = self.nodes.max(value);
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}

impl Subscriber for Timer {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("ir::")
    }

    fn new_span(&self, span: &Attributes<'_>) -> Id {
        let mut times = self.times();
        times.names.push(span.metadata().name().into());
        span.record(&mut *times);
        Id::from_u64(times.names.len() as u64)
    }

    fn event(&self, event: &Event<'_>) {
        event.record(&mut *self.times());
    }

    fn enter(&self, _: &Id) {
        self.times().open.push((Instant::now(), Duration::ZERO));
    }

    fn exit(&self, span: &Id) {
        let Times { stages, names, open, .. } = &mut *self.times();
        let Some((start, inner)) = open.pop() else { return };
        let whole = start.elapsed();
        open.last_mut().into_iter().for_each(|outer| outer.1 += whole);
        let name = &names[span.into_u64() as usize - 1];
        match stages.iter_mut().find(|stage| stage.0 == *name) {
            Some(stage) => stage.1 += whole - inner,
            None => stages.push((name.clone(), whole - inner)),
        }
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}
}
