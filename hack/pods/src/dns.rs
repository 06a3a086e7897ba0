//! Stands in for the cluster's DNS: answers `SERVICE.NAMESPACE.svc.cluster.local` and nothing else.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client};
use tokio::net::UdpSocket;

const HEADER_BYTES: usize = 12;
/// Type A, class IN.
const IPV4_ADDRESS: [u8; 4] = [0, 1, 0, 1];
const NO_ERROR: u8 = 0;
const SERVER_FAILURE: u8 = 2;
const NO_SUCH_NAME: u8 = 3;

pub(crate) async fn serve(socket: UdpSocket, client: Client) {
    let mut buffer = [0; 512];
    while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
        if let Some(reply) = answer(&buffer[..length], &client).await {
            // The asker tries again.
            let _ = socket.send_to(&reply, peer).await;
        }
    }
}

/// The reply to a query in the format of RFC 1035, unless it is cut short.
async fn answer(query: &[u8], client: &Client) -> Option<Vec<u8>> {
    let mut labels = Vec::new();
    let mut at = HEADER_BYTES;
    while let length @ 1.. = usize::from(*query.get(at)?) {
        labels.push(str::from_utf8(query.get(at + 1..=at + length)?).ok()?);
        at += 1 + length;
    }
    let question = query.get(HEADER_BYTES..at + 1 + IPV4_ADDRESS.len())?;

    let (code, address) = match look_up(&labels, client).await {
        Ok(Some(address)) => (NO_ERROR, question.ends_with(&IPV4_ADDRESS).then_some(address)),
        Ok(None) => (NO_SUCH_NAME, None),
        Err(_) => (SERVER_FAILURE, None),
    };
    // The query's ID; flags for an authoritative reply; one question; and the count of answers.
    let mut reply = vec![query[0], query[1], 0x85, 0x80 | code, 0, 1];
    reply.extend([0, u8::from(address.is_some()), 0, 0, 0, 0]);
    reply.extend(question);
    if let Some(address) = address {
        // A pointer to the question's name; the type; no time to live; and the data's length.
        reply
            .extend([&[0xc0, 12][..], &IPV4_ADDRESS, &[0; 4], &[0, 4], &address.octets()].concat());
    }
    Some(reply)
}

async fn look_up(labels: &[&str], client: &Client) -> kube::Result<Option<Ipv4Addr>> {
    let [name, namespace, "svc", "cluster", "local"] = labels else { return Ok(None) };
    let service = Api::<Service>::namespaced(client.clone(), namespace).get_opt(name).await?;
    Ok(service.and_then(|service| service.spec?.cluster_ip?.parse().ok()))
}
