//! Storage objects, and a pod's volumes.

use ebbtide_engine::model::{
    AccessMode, Attachment, Claim, ClaimSpec, CsiDriver, CsiNode, Name, Operator, PersistentVolume,
    Requirement, Selector, StorageCapacity, StorageClass, Volume, VolumeId, VolumeSource,
};

use crate::input::{BadInput, Field};
use crate::manifests::metadata::{self, names, optional_name, read_labels, text_or_empty};
use crate::manifests::selectors::{read_node_terms, read_selector};

const ACCESS_MODES: [(&str, AccessMode); 4] = [
    ("ReadWriteOnce", AccessMode::ReadWriteOnce),
    ("ReadOnlyMany", AccessMode::ReadOnlyMany),
    ("ReadWriteMany", AccessMode::ReadWriteMany),
    ("ReadWriteOncePod", AccessMode::ReadWriteOncePod),
];

/// An object's metadata, its spec and its name.
fn parts(object: Field<'_>) -> Result<(Field<'_>, Field<'_>, Name), BadInput> {
    let meta = object.get("metadata").map()?;
    Ok((meta, object.get("spec").map()?, meta.get("name").name()?.into()))
}

/// The volumes that matter to placement; ConfigMaps, Secrets and the like do not.
pub(crate) fn read_volumes(spec: Field<'_>) -> Result<Vec<Volume>, BadInput> {
    let mut volumes = Vec::new();
    for volume in spec.get("volumes").items()? {
        let name = text_or_empty(volume.map()?.get("name"))?.into();
        let (claim, ephemeral) =
            (volume.get("persistentVolumeClaim").map()?, volume.get("ephemeral").map()?);
        if claim.is_present() {
            volumes.push(Volume::Claim(claim.get("claimName").name()?.into()));
        } else if ephemeral.is_present() {
            volumes.push(Volume::Ephemeral {
                name,
                spec: read_claim_spec(ephemeral.get("volumeClaimTemplate"))?.into(),
            });
        } else if let Some((source, read_only)) = read_in_tree_source(volume)? {
            volumes.push(Volume::Inline { name, source, read_only });
        }
    }
    Ok(volumes)
}

fn read_in_tree_source(holder: Field<'_>) -> Result<Option<(VolumeSource, bool)>, BadInput> {
    for (kind, body) in holder.entries()?.filter(|(_, body)| body.is_map()) {
        let name = |key| body.get(key).name().map(Name::from);
        let source = match kind {
            "awsElasticBlockStore" => VolumeSource::AwsEbs { id: name("volumeID")? },
            "gcePersistentDisk" => VolumeSource::GcePd { name: name("pdName")? },
            "azureDisk" => VolumeSource::AzureDisk {
                uri: name("diskURI")?,
                managed: body.get("kind").is("Managed"),
            },
            "cinder" => VolumeSource::Cinder { id: name("volumeID")? },
            "portworxVolume" => VolumeSource::Portworx { id: name("volumeID")? },
            "iscsi" => VolumeSource::Iscsi { iqn: name("iqn")? },
            "rbd" => VolumeSource::Rbd {
                monitors: names(body.get("monitors"))?,
                pool: optional_name(body.get("pool"))?.unwrap_or_else(|| "rbd".into()),
                image: name("image")?,
            },
            _ => continue,
        };
        return Ok(Some((source, body.get("readOnly").or(false, Field::flag)?)));
    }
    Ok(None)
}

/// Reads the spec of a claim, a claim template or a PersistentVolume.
pub(crate) fn read_claim_spec(object: Field<'_>) -> Result<ClaimSpec, BadInput> {
    let spec = object.map()?.get("spec").map()?;
    let annotated =
        object.get("metadata").get("annotations").get("volume.beta.kubernetes.io/storage-class");
    let class = if annotated.is_present() { annotated } else { spec.get("storageClassName") };
    let sizes = if spec.get("capacity").is_present() {
        spec.get("capacity")
    } else {
        spec.get("resources").get("requests")
    };
    let mut read = ClaimSpec::default();
    read.class = class.optional(Field::text)?.map(Name::from);
    read.bytes = sizes.map()?.get("storage").or(0, |size| size.quantity(1))?.into();
    read.access_modes = spec.get("accessModes").each(|mode| mode.choice(&ACCESS_MODES))?;
    read.block = spec
        .get("volumeMode")
        .or(false, |mode| mode.choice(&[("Filesystem", false), ("Block", true)]))?;
    read.attributes_class = optional_name(spec.get("volumeAttributesClassName"))?;
    read.selector = read_selector(spec.get("selector"))?;
    Ok(read)
}

pub(crate) fn read_claim(object: Field<'_>) -> Result<Claim, BadInput> {
    let (meta, spec, name) = parts(object)?;
    let (annotations, phase) = (meta.get("annotations").map()?, object.get("status").get("phase"));
    let namespace = metadata::namespace(meta)?;
    let mut claim = Claim::default();
    claim.key = Claim::key_of(&namespace, &name);
    claim.uid = metadata::uid(meta, &claim.key)?;
    claim.spec = read_claim_spec(object)?.into();
    claim.volume = optional_name(spec.get("volumeName"))?;
    // Nobody writes this annotation by hand, so there a volume's name is enough.
    let completed = annotations.get("pv.kubernetes.io/bind-completed").is_present();
    claim.bound = claim.volume.is_some()
        && (completed || !(metadata::is_stored(meta) || phase.is("Pending")));
    claim.lost = phase.is("Lost");
    claim.deleting = meta.get("deletionTimestamp").is_present();
    claim.selected_node = annotations
        .get("volume.kubernetes.io/selected-node")
        .optional(Field::text)?
        .map(Name::from);
    if let Some(owner) =
        meta.get("ownerReferences").items()?.find(|owner| owner.get("controller").is("true"))
    {
        claim.owner = Some(metadata::uid(
            owner,
            &format!("{namespace}/{}", text_or_empty(owner.get("name"))?),
        )?);
    }
    Ok(claim)
}

pub(crate) fn read_volume(object: Field<'_>) -> Result<PersistentVolume, BadInput> {
    let (meta, spec, name) = parts(object)?;
    let mut volume = PersistentVolume::default();
    volume.name = name;
    volume.labels = read_labels(meta.get("labels"))?;
    volume.spec = read_claim_spec(object)?.into();
    let csi = spec.get("csi").optional(|csi| {
        let (driver, handle) = (csi.map()?.get("driver").name()?, csi.get("volumeHandle").name()?);
        Ok(VolumeSource::Csi(VolumeId { driver: driver.into(), handle: handle.into() }))
    })?;
    volume.source =
        csi.or(read_in_tree_source(spec)?.map(|(source, _)| source)).unwrap_or_default();
    // The scheduler matches only a node's labels against these terms, so `matchFields` always pass.
    volume.node_affinity =
        spec.get("nodeAffinity").map()?.get("required").optional(|required| {
            let terms =
                read_node_terms(required)?.into_iter().filter(|term| *term != Default::default());
            Ok(terms.map(|term| term.labels).collect())
        })?;
    volume.reserved_for = spec.get("claimRef").optional(|claim| {
        let key =
            Claim::key_of(&metadata::namespace(claim.map()?)?, text_or_empty(claim.get("name"))?);
        Ok((key, optional_name(claim.get("uid"))?.map(|uid| (*uid).into())))
    })?;
    let phase = object.get("status").get("phase");
    volume.available = phase.is("Available") || !(phase.is_present() || metadata::is_stored(meta));
    volume.deleting = meta.get("deletionTimestamp").is_present();
    Ok(volume)
}

pub(crate) fn read_class(object: Field<'_>) -> Result<StorageClass, BadInput> {
    let (meta, _, name) = parts(object)?;
    let modes = [("Immediate", false), ("WaitForFirstConsumer", true)];
    let mut class = StorageClass::default();
    class.name = name;
    class.provisioner = object.get("provisioner").name()?.into();
    class.waits_for_pod = object.get("volumeBindingMode").or(false, |mode| mode.choice(&modes))?;
    class.is_default =
        meta.get("annotations").get("storageclass.kubernetes.io/is-default-class").is("true");
    let terms = object.get("allowedTopologies").each(|term| {
        term.map()?.get("matchLabelExpressions").each(|wanted| {
            let key = wanted.map()?.get("key").name()?.into();
            Ok(Requirement { key, operator: Operator::In, values: names(wanted.get("values"))? })
        })
    })?;
    // No terms allow every node, but an empty term matches none.
    class.allowed_topologies = (!terms.is_empty())
        .then(|| terms.into_iter().filter(|term| !term.is_empty()).map(Selector).collect());
    Ok(class)
}

pub(crate) fn read_csi_node(object: Field<'_>) -> Result<CsiNode, BadInput> {
    let (meta, spec, name) = parts(object)?;
    let mut node = CsiNode::default();
    node.name = name;
    for driver in spec.get("drivers").items()? {
        let count = driver.map()?.get("allocatable").map()?.get("count");
        node.drivers.insert(
            driver.get("name").name()?.into(),
            count.optional(|n| n.integer(0..=i32::MAX as u32))?,
        );
    }
    let migrated =
        text_or_empty(meta.get("annotations").get("storage.alpha.kubernetes.io/migrated-plugins"))?;
    node.migrated_plugins = migrated.split_terminator(',').map(Name::from).collect();
    Ok(node)
}

pub(crate) fn read_driver(object: Field<'_>) -> Result<CsiDriver, BadInput> {
    let (_, spec, name) = parts(object)?;
    let mut driver = CsiDriver::default();
    driver.name = name;
    driver.skips_attach = !spec.get("attachRequired").or(true, Field::flag)?;
    driver.reports_capacity = spec.get("storageCapacity").or(false, Field::flag)?;
    driver.must_be_installed = spec.get("preventPodSchedulingIfMissing").or(false, Field::flag)?;
    Ok(driver)
}

pub(crate) fn read_attachment(object: Field<'_>) -> Result<Attachment, BadInput> {
    let (_, spec, name) = parts(object)?;
    let mut attachment = Attachment::default();
    attachment.name = name;
    attachment.node = spec.get("nodeName").name()?.into();
    attachment.attacher = spec.get("attacher").name()?.into();
    attachment.volume = optional_name(spec.get("source").map()?.get("persistentVolumeName"))?;
    attachment.error = optional_name(object.get("status").get("attachError").get("message"))?;
    Ok(attachment)
}

pub(crate) fn read_capacity(object: Field<'_>) -> Result<StorageCapacity, BadInput> {
    let (meta, _, name) = parts(object)?;
    let size = |key| object.get(key).optional(|size| size.quantity(1));
    let mut capacity = StorageCapacity::default();
    capacity.key = format!("{}/{name}", metadata::namespace(meta)?).into();
    capacity.class = object.get("storageClassName").name()?.into();
    capacity.nodes = object.get("nodeTopology").optional(read_selector)?;
    capacity.largest_volume = size("maximumVolumeSize")?.or(size("capacity")?).map(Into::into);
    Ok(capacity)
}
