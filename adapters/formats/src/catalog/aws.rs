//! What a node of an EC2 instance type has, with the labels that Karpenter gives it and the
//! reservations of the EKS image.

use ebbtide_engine::model::{ARCH_LABEL, Amount, GPU, InstanceType, Price};

/// An instance type as EC2 describes it.
#[derive(Clone, Debug, Default)]
pub struct AwsType {
    pub name: String,
    pub vcpus: u32,
    pub memory_mib: u32,
    pub is_arm: bool,
    /// What the VPC CNI has addresses for.
    pub max_pods: u32,
    /// Empty for a metal type.
    pub hypervisor: String,
    pub gpus: Option<AwsGpus>,
    pub price: Price,
    pub spot_price: Option<Price>,
}

#[derive(Clone, Debug)]
pub struct AwsGpus {
    /// These two are in lower case, such as `nvidia` and `a10g`.
    pub manufacturer: String,
    pub name: String,
    pub count: u32,
}

impl AwsType {
    pub fn instance_type(&self) -> InstanceType {
        let mut own = InstanceType::default();
        own.name = self.name.as_str().into();
        own.price = self.price;
        own.spot_price = self.spot_price;
        own.max_pods = self.max_pods;
        own.allocatable.cpu = self.allocatable_millicores();
        own.allocatable.memory = self.allocatable_mib().max(0) << 20;
        own.labels.set(ARCH_LABEL, if self.is_arm { "arm64" } else { "amd64" });
        let (family, size) = self.name.split_once('.').unwrap_or((&self.name, ""));
        let category = family.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default();
        let mut generation = family[category.len()..].split(|c: char| !c.is_ascii_digit());
        let mut labels = vec![
            ("category", category.to_owned()),
            ("family", family.to_owned()),
            ("generation", generation.next().unwrap_or_default().to_owned()),
            ("size", size.to_owned()),
            ("cpu", self.vcpus.to_string()),
            ("memory", self.memory_mib.to_string()),
            ("hypervisor", self.hypervisor.clone()),
        ];
        if let Some(AwsGpus { manufacturer, name, count }) = self.gpus.clone() {
            let resource = if manufacturer == "amd" { "amd.com/gpu" } else { GPU };
            own.allocatable.set(resource, count.into());
            labels.extend([
                ("gpu-name", name),
                ("gpu-manufacturer", manufacturer),
                ("gpu-count", count.to_string()),
            ]);
        }
        for (key, value) in labels.into_iter().filter(|(_, value)| !value.is_empty()) {
            own.labels.set(format!("karpenter.k8s.aws/instance-{key}"), value);
        }
        own
    }

    /// The kubelet keeps 6% of the first core, 1% of the second, 0.5% of two more and 0.25% of the rest.
    fn allocatable_millicores(&self) -> Amount {
        let cores = Amount::from(self.vcpus);
        let reserved = 60
            + 10 * (cores - 1).clamp(0, 1)
            + 5 * (cores - 2).clamp(0, 2)
            + 5 * (cores - 4).max(0) / 2;
        (cores * 1000 - reserved).max(0)
    }

    /// The hypervisor and the kernel take about 7.5%. The kubelet reserves memory for itself and
    /// for each pod, and evicts pods to keep 100 MiB free.
    fn allocatable_mib(&self) -> Amount {
        let memory = Amount::from(self.memory_mib) - if self.is_arm { 64 } else { 0 };
        memory - (memory * 75 + 999) / 1000 - (255 + 11 * Amount::from(self.max_pods)) - 100
    }
}
