use std::path::Path;

use ebbtide_engine::Config;
use ebbtide_input::{BadInput, MAX_SETTINGS_BYTES, read_text};
use ebbtide_manifests::{parse_config, read_config};

pub(crate) fn load_config(path: &Path, warnings: &mut Vec<BadInput>) -> Result<Config, BadInput> {
    let document =
        parse_config(&path.display().to_string(), &read_text(path, MAX_SETTINGS_BYTES)?)?;
    read_config(document.root(), warnings)
}
