//! Kubernetes' types, and a short way to write their values, in which nearly every field is optional.

pub(crate) use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::*, apps::v1::*, coordination::v1::*, core::v1::*,
        networking::v1::*,
    },
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::*,
        util::intstr::IntOrString::{self, Int},
    },
};
pub(crate) use kit_plan::{Raw, kind};
pub(crate) use machine_api::health_check::{
    MachineHealthCheck, MachineHealthCheckSpec, UnhealthyCondition,
};

/// A struct literal in which other fields have their defaults, and values need no `Some` or `.into()`.
macro_rules! build {
    ($type:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        let mut built = $type::default();
        $(built.$field = $crate::k8s::IntoField::into_field(build!(@ $field $($value)?));)*
        built
    }};
    (@ $field:ident) => { $field };
    (@ $field:ident $value:expr) => { $value };
}

/// What [`build!`] accepts for a field of type `T`.
pub(crate) trait IntoField<T> {
    fn into_field(self) -> T;
}

impl<T> IntoField<T> for T {
    fn into_field(self) -> T {
        self
    }
}

impl<T> IntoField<Option<T>> for T {
    fn into_field(self) -> Option<T> {
        Some(self)
    }
}

impl IntoField<String> for &str {
    fn into_field(self) -> String {
        self.into()
    }
}

impl IntoField<Option<String>> for &str {
    fn into_field(self) -> Option<String> {
        Some(self.into())
    }
}

impl<T: IntoField<U>, U, const N: usize> IntoField<Option<Vec<U>>> for [T; N] {
    fn into_field(self) -> Option<Vec<U>> {
        Some(self.map(T::into_field).into())
    }
}
