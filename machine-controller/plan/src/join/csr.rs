//! Kubelets' certificate signing requests, read down to what approval depends on.

use std::net::IpAddr;

use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kit_plan::names::is_object_name;
use x509_parser::{
    cri_attributes::ParsedCriAttribute,
    der_parser::parse_der,
    oid_registry::OID_X509_EXT_SUBJECT_ALT_NAME,
    pem::parse_x509_pem,
    prelude::{
        AttributeTypeAndValue, FromDer, GeneralName, ParsedExtension, X509CertificationRequest,
        X509Name,
    },
};

use super::token;

/// A kubelet's request is under 2 KiB.
const MOST_BYTES: usize = 16 * 1024;

/// What a Node's user name, and the common name in its certificates, begin with.
pub(crate) const NODE_PREFIX: &str = "system:node:";
const NODES: &str = "system:nodes";

/// A request for one of a kubelet's two certificates.
#[derive(Clone, Debug, PartialEq)]
pub struct Csr {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub created: Timestamp,
    pub signer: Signer,
    /// Who asked, as the API server authenticated them.
    pub user: String,
    /// Whether that user is in the group that may ask this signer: our tokens', or the Nodes'.
    pub(crate) is_in_group: bool,
    pub outcome: Outcome,
    /// What it asks for, or how it differs from any that a kubelet makes.
    pub(crate) content: Result<Content, &'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Signer {
    #[strum(serialize = "kubernetes.io/kube-apiserver-client-kubelet")]
    Client,
    #[strum(serialize = "kubernetes.io/kubelet-serving")]
    Serving,
}

impl Signer {
    pub const ALL: [Self; 2] = [Self::Client, Self::Serving];

    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Pending,
    Approved,
    /// Denied by someone, or refused by its signer.
    Rejected,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Content {
    pub node: String,
    /// In lower case.
    pub dns_names: Vec<String>,
    pub ips: Vec<IpAddr>,
}

impl Csr {
    /// `None` for a request to any other signer.
    pub fn read(request: CertificateSigningRequest) -> Option<Self> {
        let CertificateSigningRequest { metadata, spec, status } = request;
        let signer = Signer::ALL.into_iter().find(|signer| signer.name() == spec.signer_name)?;
        let (group, usage) = match signer {
            Signer::Client => (token::GROUP, "client auth"),
            Signer::Serving => (NODES, "server auth"),
        };
        let usages = spec.usages.unwrap_or_default();
        let has_usual_usages = usages.iter().any(|it| it == usage)
            && usages
                .iter()
                .all(|it| [usage, "digital signature", "key encipherment"].contains(&&**it));
        let conditions = status.and_then(|status| status.conditions).unwrap_or_default();
        let has = |type_: &str| conditions.iter().any(|condition| condition.type_ == type_);
        Some(Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            resource_version: metadata.resource_version.unwrap_or_default(),
            created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            signer,
            user: spec.username.unwrap_or_default(),
            is_in_group: spec.groups.iter().flatten().any(|it| it == group),
            outcome: match (has("Denied") || has("Failed"), has("Approved")) {
                (true, _) => Outcome::Rejected,
                (false, true) => Outcome::Approved,
                (false, false) => Outcome::Pending,
            },
            content: match has_usual_usages {
                true => content(&spec.request.0),
                false => Err("its usages are not a kubelet's"),
            },
        })
    }

    /// The name of the Node that it is for, if it can be read.
    pub fn node(&self) -> Option<&str> {
        self.content.as_ref().ok().map(|content| content.node.as_str())
    }
}

/// The signer parses the request for itself, so whatever two parsers might read differently is
/// refused. The API server has checked the signature.
fn content(pem: &[u8]) -> Result<Content, &'static str> {
    const MALFORMED: &str = "it is not one well-formed certificate request";
    if pem.len() > MOST_BYTES {
        return Err("it is larger than 16 KiB");
    }
    if str::from_utf8(pem).map_err(|_| MALFORMED)?.matches("-----BEGIN").count() != 1 {
        return Err(MALFORMED);
    }
    let (_, block) = parse_x509_pem(pem).map_err(|_| MALFORMED)?;
    let (_, request) =
        X509CertificationRequest::from_der(&block.contents).map_err(|_| MALFORMED)?;
    let info = &request.certification_request_info;
    let node = node_named_by(&info.subject)
        .ok_or("its subject is not O=system:nodes, CN=system:node:NAME")?;

    let mut content = Content { node: node.into(), dns_names: Vec::new(), ips: Vec::new() };
    let extensions =
        info.iter_attributes().flat_map(|attribute| match attribute.parsed_attribute() {
            ParsedCriAttribute::ExtensionRequest(requested) => requested.extensions.as_slice(),
            _ => &[],
        });
    // The signer copies no other extension into the certificate.
    for extension in extensions.filter(|it| it.oid == OID_X509_EXT_SUBJECT_ALT_NAME) {
        let ParsedExtension::SubjectAlternativeName(names) = extension.parsed_extension() else {
            return Err(MALFORMED);
        };
        for name in &names.general_names {
            match *name {
                GeneralName::DNSName(name) if is_object_name(&name.to_ascii_lowercase()) => {
                    content.dns_names.push(name.to_ascii_lowercase());
                }
                GeneralName::IPAddress(bytes) if let Some(ip) = ip_address(bytes) => {
                    content.ips.push(ip);
                }
                _ => {
                    return Err("it asks for a name that is neither a host name nor an IP address");
                }
            }
        }
    }
    Ok(content)
}

fn node_named_by<'a>(subject: &'a X509Name<'a>) -> Option<&'a str> {
    // X509Name ends, with no error, at the first part that it cannot read. Go reads on, and would
    // take a later common name for the real one. So the parts are counted in the raw subject.
    let (_, raw) = parse_der(subject.as_raw()).ok()?;
    let is_single = |part: &x509_parser::der_parser::ber::BerObject| {
        part.as_set().is_ok_and(|attributes| attributes.len() == 1)
    };
    let parts = raw.as_sequence().ok()?;
    let text = |attribute: Option<&'a AttributeTypeAndValue>| attribute?.as_str().ok();
    let node = text(subject.iter_common_name().next())?.strip_prefix(NODE_PREFIX)?;
    let is_exact = parts.len() == 2
        && parts.iter().all(is_single)
        && text(subject.iter_organization().next()) == Some(NODES);
    (is_exact && is_object_name(node)).then_some(node)
}

fn ip_address(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|ip| ip.to_canonical())
}
