//! The flags that `run` and `agent` share.

use std::path::PathBuf;

use ebbtide_formats::input::Decimal;
use ebbtide_live::{LogFormat, ProcessOptions, start_logging};

#[derive(clap::Args)]
#[group(id = "process")]
pub(crate) struct Arguments {
    /// [default: the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// Keep the journal in this folder, for explain and replay, and resume from it after a restart
    #[arg(long, value_name = "DIR")]
    journal: Option<PathBuf>,
    /// Drop the oldest history beyond this size [default: 1Gi; for an agent, 16Mi]
    #[arg(long, value_name = "BYTES", value_parser = size)]
    journal_size: Option<u64>,
    /// Serve metrics, probes, status and explain here [default: :8080; for an agent, :9732]
    #[arg(long, value_name = "HOST:PORT")]
    address: Option<String>,
    /// Serve /status and /explain, which reveal pod names, to non-loopback clients too
    #[arg(long, overrides_with = "no_expose_status")]
    expose_status: bool,
    #[arg(long, hide = true)]
    no_expose_status: bool,
    /// 0 to 2 errors, 3 warnings, 4 decisions, 5 detail
    #[arg(short = 'v', long, visible_alias = "loglevel", value_name = "LEVEL", default_value_t = 4, value_parser = clap::value_parser!(u8).range(0..=5))]
    log_level: u8,
    #[arg(
        long,
        visible_alias = "logfmt",
        value_name = "FORMAT",
        value_enum,
        default_value = "text"
    )]
    log_format: Lines,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Lines {
    #[value(alias = "ascii")]
    Text,
    Json,
}

fn size(text: &str) -> Result<u64, &'static str> {
    let bytes = Decimal::parse_quantity(text).and_then(|quantity| quantity.ceil_times(1));
    let bytes = bytes.and_then(|bytes| u64::try_from(bytes).ok());
    bytes.filter(|&bytes| bytes >= 1 << 20).ok_or("expected a size such as 500Mi, of at least 1Mi")
}

impl Arguments {
    pub(crate) fn start_logging(&self) {
        let format = match self.log_format {
            Lines::Text => LogFormat::Text,
            Lines::Json => LogFormat::Json,
        };
        start_logging(self.log_level, format);
    }

    pub(crate) fn options(
        self,
        default_address: &str,
        default_journal_size: u64,
    ) -> ProcessOptions {
        let mut options = ProcessOptions::default();
        options.kubeconfig = self.kubeconfig;
        options.journal = self.journal;
        options.journal_bytes = self.journal_size.unwrap_or(default_journal_size);
        options.address = self.address.unwrap_or_else(|| default_address.to_owned());
        options.exposes_status = self.expose_status;
        options
    }
}
