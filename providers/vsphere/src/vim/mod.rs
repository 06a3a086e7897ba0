//! vSphere's SOAP API. vCenter wants every element in the order of its schema.

mod properties;
mod tasks;

use std::collections::HashSet;

use actuator_api::{
    ErrorKind, Result, http,
    xml::{self, Element, Find, Node},
};
use reqwest::{
    RequestBuilder,
    header::{CONTENT_TYPE, COOKIE, SET_COOKIE},
};

pub use self::{
    properties::{Object, Query, Step},
    tasks::{Progress, Task},
};
use crate::{
    errors::{self, malformed},
    session::{Api, Session, Token},
};

/// The first with hardware version 15. Later vCenters answer in it too.
const VERSION: &str = "urn:vim25/6.7";
const XSI: &str = "http://www.w3.org/2001/XMLSchema-instance";

/// A managed object reference.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ref {
    pub kind: String,
    pub id: String,
}

impl Ref {
    pub fn new(kind: &str, id: &str) -> Self {
        Self { kind: kind.into(), id: id.into() }
    }

    pub fn read(node: Node) -> Option<Self> {
        Some(Self::new(plain_type(node)?, node.text()?))
    }

    pub fn element(&self, name: &'static str) -> Element {
        Element::new(name).attribute("type", &self.kind).text(&self.id)
    }

    /// A call of one of its methods, still without arguments.
    pub fn call(&self, method: &'static str) -> Element {
        Element::new(method).attribute("xmlns", "urn:vim25").child(self.element("_this"))
    }
}

/// A reference's `type`, which may stand beside an `xsi:type`.
pub fn plain_type<'a>(node: Node<'a, '_>) -> Option<&'a str> {
    let mut attributes = node.attributes();
    Some(attributes.find(|a| a.name() == "type" && a.namespace().is_none())?.value())
}

/// An element's `xsi:type`.
pub fn type_of<'a>(node: Node<'a, '_>) -> Option<&'a str> {
    node.attribute((XSI, "type"))
}

/// An element of a subtype of what its place declares.
pub fn typed(name: &'static str, kind: &str) -> Element {
    Element::new(name).attribute("xsi:type", kind)
}

/// An `OptionValue` that holds text.
pub fn option(name: &'static str, key: &str, value: &str) -> Element {
    Element::new(name).field("key", key).child(typed("value", "xsd:string").text(value))
}

/// A vCenter's identity and its singletons.
pub struct Content {
    pub uuid: String,
    pub root: Ref,
    pub index: Ref,
    authorization: Option<Ref>,
    collector: Ref,
    sessions: Ref,
    tasks: Ref,
}

pub fn service() -> Ref {
    Ref::new("ServiceInstance", "ServiceInstance")
}

/// The references that a response holds.
pub fn references(response: Node) -> Result<Vec<Ref>> {
    let found = response.all("returnval").into_iter();
    found.map(|node| Ref::read(node).ok_or_else(|| malformed("usable reference"))).collect()
}

impl Session {
    fn soap(&self, cookie: Option<&str>, request: &Element) -> RequestBuilder {
        let envelope = Element::new("soapenv:Envelope")
            .attribute("xmlns:soapenv", "http://schemas.xmlsoap.org/soap/envelope/")
            .attribute("xmlns:xsd", "http://www.w3.org/2001/XMLSchema")
            .attribute("xmlns:xsi", XSI)
            .child(Element::new("soapenv:Body").child(request.clone()));
        let post = (self.http.post(format!("{}/sdk", self.origin())))
            .header(CONTENT_TYPE, "text/xml; charset=utf-8")
            .header("SOAPAction", VERSION)
            .body(format!(r#"<?xml version="1.0" encoding="UTF-8"?>{envelope}"#));
        match cookie {
            Some(cookie) => post.header(COOKIE, cookie),
            None => post,
        }
    }

    /// Gives what `read` makes of the response, and the session cookie if the reply set one.
    async fn post<T>(
        &self,
        cookie: Option<&str>,
        request: &Element,
        read: impl Fn(Node) -> Result<T>,
    ) -> Result<(T, Option<String>)> {
        let reply = self.soap(cookie, request).send().await.map_err(http::no_answer)?;
        let set = reply.headers().get_all(SET_COOKIE).iter();
        let mut set = set.filter_map(|value| value.to_str().ok()?.split(';').next());
        let cookie = set.find(|pair| pair.starts_with("vmware_soap_session=")).map(Into::into);
        let (status, text) = (reply.status(), http::body_text(reply).await?);

        let document = xml::parse(&text);
        let body = document.as_ref().ok().and_then(|document| document.root().at("Envelope/Body"));
        match body.and_then(|body| body.first_element_child()) {
            Some(fault) if fault.tag_name().name() == "Fault" => {
                let detail = fault.at("detail").and_then(|detail| detail.first_element_child());
                Err(errors::of_fault(detail, fault.text_at("faultstring")))
            }
            _ if !status.is_success() => Err(errors::of_status(status)),
            Some(response) if response.tag_name().name().ends_with("Response") => {
                Ok((read(response)?, cookie))
            }
            _ => Err(malformed("SOAP response")),
        }
    }

    pub async fn content(&self) -> Result<&Content> {
        let read = |response: Node| {
            let content = response.at("returnval").ok_or_else(|| malformed("service content"))?;
            if content.text_at("about/apiType") != Some("VirtualCenter") {
                let why = "workspace.server is no vCenter, and only a vCenter can clone";
                return Err(ErrorKind::Unavailable.because(why).with_field("workspace.server"));
            }
            let part = |name| content.at(name).and_then(Ref::read).ok_or_else(|| malformed(name));
            Ok(Content {
                uuid: content.text_at("about/instanceUuid").unwrap_or_default().into(),
                root: part("rootFolder")?,
                index: part("searchIndex")?,
                authorization: part("authorizationManager").ok(),
                collector: part("propertyCollector")?,
                sessions: part("sessionManager")?,
                tasks: part("taskManager")?,
            })
        };
        let request = service().call("RetrieveServiceContent");
        self.content
            .get_or_try_init(|| async { Ok(self.post(None, &request, read).await?.0) })
            .await
    }

    /// Gives the token, and the request that logs it out.
    pub async fn soap_login(&self, user: &str, password: &str) -> Result<(Token, RequestBuilder)> {
        let manager = &self.content().await?.sessions;
        let login = manager.call("Login").field("userName", user).field("password", password);
        let read =
            |response: Node| Ok(response.text_at("returnval/key").unwrap_or_default().into());
        let (key, cookie) = self.post(None, &login, read).await?;
        let secret = cookie.ok_or_else(|| malformed("session cookie"))?;
        let logout = self.soap(Some(&secret), &manager.call("Logout"));
        Ok((Token { secret, key }, logout))
    }

    pub async fn invoke<T>(&self, request: Element, read: impl Fn(Node) -> Result<T>) -> Result<T> {
        self.invoke_if(|| Ok(()), request, read).await
    }

    /// `allowed` is asked at the last moment, after any login.
    async fn invoke_if<T>(
        &self,
        allowed: impl Fn() -> Result<()>,
        request: Element,
        read: impl Fn(Node) -> Result<T>,
    ) -> Result<T> {
        let allowed = &allowed;
        let request = &request;
        let read = &read;
        let send = |token: Token| async move {
            allowed()?;
            Ok(self.post(Some(&token.secret), request, read).await?.0)
        };
        self.with_token(Api::Soap, send).await
    }

    /// Those of these privileges that the account holds on each of these objects, by vCenter's word.
    pub async fn privileges_held(
        &self,
        objects: &[&Ref],
        privileges: &[&str],
    ) -> Result<HashSet<(Ref, String)>> {
        let manager = self.content().await?.authorization.as_ref();
        let manager = manager.ok_or_else(|| malformed("authorizationManager"))?;
        let read = |response: Node| {
            let mut held = HashSet::new();
            for row in response.all("returnval") {
                let object =
                    row.at("entity").and_then(Ref::read).ok_or_else(|| malformed("entity"))?;
                let granted = row.all("privAvailability").into_iter();
                let granted = granted.filter(|it| it.text_at("isGranted") == Some("true"));
                held.extend(
                    granted.filter_map(|it| Some((object.clone(), it.text_at("privId")?.into()))),
                );
            }
            Ok(held)
        };
        let ask = |token: Token| async move {
            let request = (manager.call("HasPrivilegeOnEntities"))
                .children(objects.iter().map(|object| object.element("entity")))
                .field("sessionId", &token.key)
                .fields("privId", privileges);
            Ok(self.post(Some(&token.secret), &request, read).await?.0)
        };
        self.with_token(Api::Soap, ask).await
    }

    /// The VMs of the whole vCenter that have this instance UUID, or else this BIOS UUID.
    pub async fn vms_by_uuid(&self, uuid: &str, is_instance_uuid: bool) -> Result<Vec<Ref>> {
        let search = self.content().await?.index.call("FindAllByUuid").field("uuid", uuid);
        let search = search.field("vmSearch", true).field("instanceUuid", is_instance_uuid);
        self.invoke(search, references).await
    }
}
