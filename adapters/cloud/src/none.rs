use async_trait::async_trait;
use ebbtide_engine::model::Name;
use ebbtide_remote::Fault;

use crate::{Cloud, Group};

/// The cloud of a controller that was started with no node group, and so needs no credentials.
pub struct NoCloud;

fn refusal<T>() -> Result<T, Fault> {
    Err(Fault::refused("this process has no cloud"))
}

#[async_trait]
impl Cloud for NoCloud {
    fn name(&self) -> &'static str {
        "none"
    }

    fn whereabouts(&self) -> String {
        "looked for, since this process began with no node group; restart it".to_owned()
    }

    async fn describe(&self, _: &[Name]) -> Result<Vec<Group>, Fault> {
        Ok(Vec::new())
    }

    async fn grow(&self, _: &Group, _: u32, _: u128) -> Result<(), Fault> {
        refusal()
    }

    async fn cancel(&self, _: &Group, _: u32) -> Result<(), Fault> {
        refusal()
    }

    async fn terminate(&self, _: &Group, _: &str) -> Result<(), Fault> {
        refusal()
    }

    async fn has_ended(&self, _: &Group, _: &str) -> Result<bool, Fault> {
        refusal()
    }
}
