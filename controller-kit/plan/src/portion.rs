//! Limits given as a number or a percentage.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Portion {
    Number(u32),
    Percent(u32),
}

impl Portion {
    /// `field` is for the error.
    pub fn read(field: &str, value: &IntOrString) -> Result<Self, String> {
        let portion = match value {
            IntOrString::Int(number) => u32::try_from(*number).ok().map(Self::Number),
            IntOrString::String(text) => match text.strip_suffix('%') {
                Some(percent) => percent.parse().ok().map(Self::Percent),
                None => text.parse().ok().map(Self::Number),
            },
        };
        portion.ok_or_else(|| {
            format!("{field}: must be a number from 0 up, or a percentage such as 40%")
        })
    }

    pub fn rounded_down(self, total: usize) -> usize {
        self.hundredths(total) / 100
    }

    pub fn rounded_up(self, total: usize) -> usize {
        self.hundredths(total).div_ceil(100)
    }

    fn hundredths(self, total: usize) -> usize {
        match self {
            Self::Number(number) => (number as usize).saturating_mul(100),
            Self::Percent(percent) => (percent as usize).saturating_mul(total),
        }
    }
}
