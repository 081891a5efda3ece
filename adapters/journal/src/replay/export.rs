//! A range of a history, as one recording or as JSON Lines.

use std::io::{self, Write};
use std::ops::ControlFlow;

use ebbtide_engine::WallTime;
use ebbtide_formats::input::BadInput;
use serde_json::{Value, json};

use crate::replay::player::{Player, Range};
use crate::replay::time::rfc3339;
use crate::{Entry, History, Recording};

/// Runs `write` on each entry in the range. The inner error is that of the output.
fn export(
    history: &History,
    range: Range,
    warnings: &mut Vec<BadInput>,
    mut write: impl FnMut(&mut Player, Entry) -> io::Result<()>,
) -> Result<io::Result<()>, BadInput> {
    let mut written = Ok(());
    Player::default().run(history, range, warnings, |player, entry| {
        written = write(player, entry);
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(written)
}

/// The recording begins with a checkpoint of its own, so it needs nothing before it.
pub fn write_recording(
    history: &History,
    range: Range,
    file: impl Write,
    warnings: &mut Vec<BadInput>,
) -> Result<io::Result<()>, BadInput> {
    let mut file = Some(file);
    let mut recording = None;
    let copied = export(history, range, warnings, |player, entry| {
        if let Some(file) = file.take() {
            let is_event = matches!(entry, Entry::Event { .. });
            if !is_event {
                player.play(entry.clone());
            }
            recording =
                Some(Recording::begin_as(file, entry.now(), &player.engine, &player.recorded_by)?);
            if !is_event {
                return Ok(());
            }
        }
        recording.as_mut().map_or(Ok(()), |recording| recording.copy(&entry))
    })?;
    Ok(copied.and_then(|()| recording.map_or(Ok(()), |recording| recording.finish().map(drop))))
}

/// A line for each checkpoint, each event and each decision.
pub fn write_json_lines(
    history: &History,
    range: Range,
    mut out: impl Write,
    warnings: &mut Vec<BadInput>,
) -> Result<io::Result<()>, BadInput> {
    let written = export(history, range, warnings, |_, entry| {
        let time = entry.now().wall;
        let mut line = |record: &str, body: Body<'_>| {
            write_line(&mut out, record, time, history.start(), body)
        };
        match &entry {
            Entry::Checkpoint { cause, engine_version, state, .. } => line(
                "checkpoint",
                Body::Checkpoint { cause, engine_version, objects: &state.objects },
            ),
            Entry::Event { event, decisions, .. } => {
                line("event", Body::Event { event })?;
                decisions.iter().try_for_each(|decision| {
                    let (action, would) = if decision.dry_run { ("dry_run", Some(&decision.action)) } else { (&*decision.action, None) };
                    let eviction = decision.eviction();
                    let numbers: Value = serde_json::from_str(&decision.numbers)?;
                    let mut fields = json!({
                        "action": action, "would": would, "id": decision.id, "group": decision.group, "node": decision.node,
                        "pod": eviction.as_ref().map(|eviction| eviction.pod()), "grace_seconds": eviction.as_ref().map(|eviction| eviction.grace_seconds),
                        "by": decision.by, "reason": decision.reason, "why": decision.why, "numbers": numbers, "request": serde_json::from_str::<Value>(&decision.request)?,
                    });
                    if let Some(fields) = fields.as_object_mut() {
                        fields.retain(|_, value| !value.is_null());
                    }
                    line("action", Body::Action(fields))
                })
            }
        }
    })?;
    Ok(written.and_then(|()| out.flush()))
}

#[derive(serde::Serialize)]
#[serde(untagged)]
enum Body<'a> {
    Checkpoint {
        cause: &'a crate::Cause,
        engine_version: &'a str,
        objects: &'a [ebbtide_engine::model::Object],
    },
    Event {
        event: &'a ebbtide_engine::Event,
    },
    Action(Value),
}

fn write_line(
    out: &mut impl Write,
    record: &str,
    time: WallTime,
    start: WallTime,
    body: Body<'_>,
) -> io::Result<()> {
    #[derive(serde::Serialize)]
    struct Line<'a> {
        record: &'a str,
        t: f64,
        time: String,
        #[serde(flatten)]
        body: Body<'a>,
    }
    let t = (time - start).millis() as f64 / 1000.0;
    serde_json::to_writer(&mut *out, &Line { record, t, time: rfc3339(time), body })?;
    writeln!(out)
}
