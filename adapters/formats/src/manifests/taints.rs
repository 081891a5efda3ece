//! Taints and tolerations.

use ebbtide_engine::Span;
use ebbtide_engine::model::{Taint, TaintEffect, Toleration};

use crate::input::{BadInput, Field};
use crate::manifests::metadata::{optional_name, text_or_empty};

const EFFECTS: [(&str, TaintEffect); 3] = [
    ("NoSchedule", TaintEffect::NoSchedule),
    ("NoExecute", TaintEffect::NoExecute),
    ("PreferNoSchedule", TaintEffect::PreferNoSchedule),
];

pub fn read_taint(field: Field<'_>) -> Result<Taint, BadInput> {
    Ok(Taint {
        key: field.map()?.get("key").name()?.into(),
        value: text_or_empty(field.get("value"))?.into(),
        effect: field.get("effect").choice(&EFFECTS)?,
    })
}

pub fn read_toleration(field: Field<'_>) -> Result<Toleration, BadInput> {
    let mut toleration = Toleration::default();
    toleration.key = optional_name(field.map()?.get("key"))?;
    let (operator, effect) = (field.get("operator"), field.get("effect"));
    if text_or_empty(operator)?.is_empty()
        || operator.choice(&[("Equal", true), ("Exists", false)])?
    {
        toleration.value = Some(text_or_empty(field.get("value"))?.into());
    }
    if !text_or_empty(effect)?.is_empty() {
        toleration.effect = Some(effect.choice(&EFFECTS)?);
    }
    let seconds = field.get("tolerationSeconds").optional(|f| f.integer(i64::MIN..=i64::MAX))?;
    toleration.stay_for = seconds.map(|seconds| Span::from_secs(seconds.max(0)));
    Ok(toleration)
}
