//! Follows the config file and its catalogue. The config is read again and again, since a mounted ConfigMap changes by a
//! swap of links that file notifications miss.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ebbtide_cloud::Cloud;
use ebbtide_engine::Span;
use ebbtide_formats::input::{BadInput, MAX_SETTINGS_BYTES, read_text};
use ebbtide_formats::manifests::{Settings, touches_safety_key};
use tokio::sync::watch;

use crate::metrics::Metrics;
use crate::providers::adapt_settings;
use crate::{ControllerOptions, Provider};

const INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct ConfigFile {
    path: PathBuf,
    scan_interval: Option<Span>,
    dry_run: bool,
    provider: Provider,
    /// The text that was last accepted or rejected.
    judged: Result<String, BadInput>,
}

impl ConfigFile {
    pub(crate) fn open(options: &ControllerOptions) -> Result<(Self, Settings), BadInput> {
        let file = Self {
            path: options.config.clone(),
            scan_interval: options.scan_interval,
            dry_run: options.dry_run,
            provider: options.provider,
            judged: read_text(&options.config, MAX_SETTINGS_BYTES),
        };
        file.settings().map(|settings| (file, settings))
    }

    fn settings(&self) -> Result<Settings, BadInput> {
        let (text, mut warnings) = (self.judged.as_ref().map_err(BadInput::clone)?, Vec::new());
        let settings = Settings::parse(&self.path.display().to_string(), text, &mut warnings);
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let mut settings = settings?;
        adapt_settings(self.provider, &mut settings)
            .map_err(|error| error.within(self.path.display()))?;
        settings.config.rollouts.enabled = settings.opts_into_rollouts;
        if settings.config.groups.is_empty() && !settings.rolls_out_alone() {
            tracing::warn!("{} has no node groups, so nothing is scaled", self.path.display());
        }
        settings.config.scan_interval = self.scan_interval.unwrap_or(settings.config.scan_interval);
        settings.config.dry_run = self.dry_run;
        Ok(settings)
    }

    fn catalog_modified(&self, settings: &Settings) -> Option<SystemTime> {
        let path = self.path.parent()?.join(settings.config.catalog.as_deref()?);
        path.metadata().and_then(|own| own.modified()).ok()
    }

    pub(crate) async fn follow(
        mut self,
        to: watch::Sender<Settings>,
        cloud: Arc<dyn Cloud>,
        metrics: Arc<Metrics>,
    ) {
        // A pipe can be read only once.
        if !self.path.is_file() {
            return std::future::pending().await;
        }
        let mut judged_catalog = self.catalog_modified(&to.borrow());
        let mut previous = (self.judged.clone(), judged_catalog);
        let mut in_force = self.judged.clone().unwrap_or_default();
        loop {
            tokio::time::sleep(INTERVAL).await;
            let text = read_text(&self.path, MAX_SETTINGS_BYTES);
            let catalog = self.catalog_modified(&to.borrow());
            // Half of a file that is being written may be valid too.
            let earlier = std::mem::replace(&mut previous, (text.clone(), catalog));
            if earlier != previous || (text == self.judged && catalog == judged_catalog) {
                continue;
            }
            judged_catalog = catalog;
            self.judged = text;
            let settings = self.settings();
            metrics.config_invalid.set(settings.is_err().into());
            match settings {
                Ok(settings) => {
                    tracing::info!("the changed config is in force");
                    cloud.configure(&settings);
                    to.send_replace(settings);
                    in_force = self.judged.clone().unwrap_or_default();
                }
                Err(error) => {
                    tracing::error!("the changed config is invalid, so the old one stays: {error}");
                    // Whoever changed the file may be trying to stop a removal.
                    let text = self.judged.as_ref().ok();
                    if text.is_none_or(|text| touches_safety_key(text, &in_force)) {
                        tracing::error!(
                            "removals are paused until the config is valid, since the change may concern a safety key"
                        );
                        to.send_modify(|settings| settings.config.pause_removals = true);
                    }
                }
            }
        }
    }
}
