//! The tokio runtime, and the signals that stop it.

use ebbtide_formats::input::BadInput;
use tokio::signal::unix::{SignalKind, signal};

pub(crate) fn block_on<T>(work: impl Future<Output = T>) -> Result<T, BadInput> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| BadInput::new("this process", error))?;
    let result = runtime.block_on(work);
    // A write to a hung disk must not keep the process alive.
    runtime.shutdown_background();
    Ok(result)
}

pub(crate) fn stop_signal() -> Result<impl Future<Output = ()>, BadInput> {
    let listen = |kind| signal(kind).map_err(|error| BadInput::new("this process", error));
    let (mut terminate, mut interrupt) =
        (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    })
}
