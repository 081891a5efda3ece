//! The terms that the table is written in.

/// The fields of a Go struct, in their order.
pub(crate) type Members = &'static [Member];

#[derive(Clone, Copy)]
pub(crate) struct Member {
    /// Empty for an embedded struct.
    pub name: &'static str,
    pub kind: Kind,
    pub written: Written,
    pub required: bool,
    /// What the API server fills in, as bare text.
    pub default: Option<&'static str>,
    /// Empty inside a pod template, which Kubernetes documents.
    pub description: &'static str,
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Text,
    Choice(&'static [&'static str]),
    Time,
    Flag,
    Int32,
    Int64,
    IntOrText,
    Quantity,
    Struct(Members),
    Map(&'static Kind),
    List(&'static Kind),
    /// A list of scalars that differ.
    Set(&'static Kind),
    /// A list of structs that differ in the named members.
    Keyed(Members, &'static [&'static str]),
}

/// When Go's `encoding/json` writes a member.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Written {
    /// `omitempty` on a plain value.
    UnlessEmpty,
    /// `omitempty` on a pointer: a zero that was given stays.
    UnlessAbsent,
    /// No `omitempty`, or a struct, which it does not affect: absent is the zero value.
    Always,
    /// A pointer without `omitempty`.
    NullIfAbsent,
    /// The controller blanks this member before it hashes the template.
    Never,
}

const fn member(name: &'static str, kind: Kind, written: Written) -> Member {
    Member { name, kind, written, required: false, default: None, description: "" }
}

pub(crate) const fn omitted(name: &'static str, kind: Kind) -> Member {
    member(name, kind, Written::UnlessEmpty)
}

pub(crate) const fn pointer(name: &'static str, kind: Kind) -> Member {
    member(name, kind, Written::UnlessAbsent)
}

pub(crate) const fn always(name: &'static str, kind: Kind) -> Member {
    member(name, kind, Written::Always)
}

pub(crate) const fn nullable(name: &'static str, kind: Kind) -> Member {
    member(name, kind, Written::NullIfAbsent)
}

pub(crate) const fn blanked(name: &'static str, kind: Kind) -> Member {
    member(name, kind, Written::Never)
}

/// Go writes nearly every required member always; [`Member::required`] marks the others.
pub(crate) const fn required(name: &'static str, kind: Kind) -> Member {
    always(name, kind).required()
}

/// Embeds another struct's members here.
pub(crate) const fn embedded(members: Members) -> Member {
    always("", Kind::Struct(members))
}

impl Member {
    pub(crate) const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub(crate) const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub(crate) const fn about(self, description: &'static str) -> Self {
        Self { description, ..self }
    }
}

/// The members as JSON has them, with embedded structs spread out.
pub(crate) fn flattened(members: Members) -> Vec<&'static Member> {
    let mut all = Vec::with_capacity(members.len());
    for member in members {
        match member.kind {
            Kind::Struct(inner) if member.name.is_empty() => all.extend(flattened(inner)),
            _ => all.push(member),
        }
    }
    all
}
