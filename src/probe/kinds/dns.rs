//! Sends one DNS query, over UDP and then TCP if the reply did not fit.

use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, RCODE, TYPE, header_buffer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

use crate::api::probe::dns::{
    BAD_DNS_NAME, BAD_DNS_SERVER, DNS_PORT, DnsObservation, DnsProbe, DnsRecordType, host_and_port, query_name,
};
use crate::probe::content::CONTENT_LIMIT;
use crate::probe::error::ProbeError;
use crate::probe::host::root::HostRoot;
use crate::probe::net::endpoint::resolve;
use crate::probe::observation::Observation;
use crate::probe::run::RunContext;

/// Compressed names make a decoded record far larger than its bytes.
const RECORD_LIMIT: usize = 1024;

pub async fn observe(settings: &DnsProbe, run: &RunContext) -> Result<Observation<DnsObservation>, ProbeError> {
    let deadline = run.early_deadline();
    let name = run.host.expand(&settings.name)?;
    let name = query_name(&name, settings.record_type)
        .ok_or_else(|| ProbeError::CannotObserve(format!("{name} {BAD_DNS_NAME}")))?;
    let server = server(settings, run).await?;
    let (type_, asked) = (type_code(settings.record_type), format!("{:?} {name}", type_code(settings.record_type)));

    let mut query = Packet::new_query(fastrand::u16(..));
    query.set_flags(PacketFlag::RECURSION_DESIRED);
    query.questions.push(Question::new(Name::new_unchecked(&name), type_.into(), CLASS::IN.into(), false));
    let query = query.build_bytes_vec().map_err(ProbeError::internal)?;
    let reply = tokio::time::timeout_at(deadline, exchange(server, &query))
        .await
        .map_err(|_| ProbeError::Unreachable(format!("the query to {server} for {asked} timed out")))?
        .map_err(|error| ProbeError::from_io(&format!("ask {server} for {asked}"), error))?;

    let fields =
        decode(&reply, type_).map_err(|what| ProbeError::BadResponse(format!("{server} answered with {what}")))?;
    let summary = match (fields.response_code, fields.answers.len()) {
        ("NOERROR", 0) => format!("{server} has no record for {asked}"),
        ("NOERROR", count) => format!("{server} answered {asked} with {count} of its records"),
        (code, _) => format!("{server} answered {code} for {asked}"),
    };
    let passes = passes(fields.response_code, fields.answers.len());
    Ok(Observation { fields, passes, summary, absent: Vec::new() })
}

async fn server(settings: &DnsProbe, run: &RunContext) -> Result<SocketAddr, ProbeError> {
    let (host, port) = match &settings.server {
        Some(server) => {
            let (host, port) = host_and_port(server).ok_or_else(|| ProbeError::internal(BAD_DNS_SERVER))?;
            (run.host.expand(host)?, port)
        }
        None => (run.blocking(first_nameserver).await?, DNS_PORT),
    };
    resolve(run, host, port).await?.first().copied().ok_or_else(|| ProbeError::internal("a name resolved to nothing"))
}

fn type_code(type_: DnsRecordType) -> TYPE {
    match type_ {
        DnsRecordType::A => TYPE::A,
        DnsRecordType::Aaaa => TYPE::AAAA,
        DnsRecordType::Cname => TYPE::CNAME,
        DnsRecordType::Mx => TYPE::MX,
        DnsRecordType::Ns => TYPE::NS,
        DnsRecordType::Ptr => TYPE::PTR,
        DnsRecordType::Srv => TYPE::SRV,
        DnsRecordType::Txt => TYPE::TXT,
    }
}

fn first_nameserver(root: &HostRoot) -> Result<String, ProbeError> {
    let unusable = |why: String| ProbeError::CannotObserve(format!("the node's /etc/resolv.conf {why}: set server"));
    let mut bytes = Vec::new();
    let read = root.open("/etc/resolv.conf").and_then(|file| file.take(CONTENT_LIMIT as u64).read_to_end(&mut bytes));
    read.map_err(|error| unusable(format!("cannot be read ({error})")))?;
    let text = String::from_utf8_lossy(&bytes);
    let first = text.lines().find_map(|line| line.strip_prefix("nameserver")?.split_whitespace().next());
    first.map(str::to_owned).ok_or_else(|| unusable("has no nameserver".into()))
}

/// Sends the query over UDP, and again over TCP if the reply was truncated.
async fn exchange(server: SocketAddr, query: &[u8]) -> io::Result<Vec<u8>> {
    let any: IpAddr = if server.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    let has = |reply: &[u8], flag| header_buffer::has_flags(reply, flag).unwrap_or(false);
    let mut buffer = vec![0; 4096];
    loop {
        let length = socket.recv(&mut buffer).await?;
        match &buffer[..length] {
            reply if reply.get(..2) != query.get(..2) || !has(reply, PacketFlag::RESPONSE) => {}
            reply if has(reply, PacketFlag::TRUNCATION) => break,
            reply => return Ok(reply.to_vec()),
        }
    }
    let mut stream = TcpStream::connect(server).await?;
    let length = u16::try_from(query.len()).map_err(io::Error::other)?;
    stream.write_all(&[&length.to_be_bytes(), query].concat()).await?;
    let mut reply = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut reply).await?;
    Ok(reply)
}

/// The error's text completes the words "answered with".
fn decode(reply: &[u8], type_: TYPE) -> Result<DnsObservation, String> {
    use header_buffer::{additional_records, answers, name_servers, questions};
    let counts = [questions(reply), answers(reply), name_servers(reply), additional_records(reply)];
    if counts.into_iter().flatten().map(usize::from).sum::<usize>() > RECORD_LIMIT {
        return Err(format!("more than {RECORD_LIMIT} records"));
    }
    let packet = Packet::parse(reply).map_err(|_| "a malformed message")?;
    let response_code = match packet.rcode() {
        RCODE::NoError => "NOERROR",
        RCODE::NameError => "NXDOMAIN",
        RCODE::ServerFailure => "SERVFAIL",
        RCODE::Refused => "REFUSED",
        RCODE::FormatError => "FORMERR",
        RCODE::NotImplemented => "NOTIMP",
        _ => "OTHER",
    };
    let records = packet.answers.into_iter().map(|record| record.rdata).filter(|data| data.type_code() == type_);
    let mut answers: Vec<_> = records.filter_map(text).collect();
    answers.sort();
    Ok(DnsObservation { answers, response_code })
}

fn text(data: RData) -> Option<String> {
    Some(match data {
        RData::A(record) => Ipv4Addr::from(record.address).to_string(),
        RData::AAAA(record) => Ipv6Addr::from(record.address).to_string(),
        RData::CNAME(record) => record.0.to_string(),
        RData::NS(record) => record.0.to_string(),
        RData::PTR(record) => record.0.to_string(),
        RData::MX(record) => format!("{} {}", record.preference, record.exchange),
        RData::SRV(record) => format!("{} {} {} {}", record.priority, record.weight, record.port, record.target),
        RData::TXT(record) => {
            String::try_from(record).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
        }
        _ => return None,
    })
}

/// The result of a probe that has no `expect`.
pub fn passes(response_code: &str, answers: usize) -> bool {
    response_code == "NOERROR" && answers > 0
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_reply_that_cannot_be_used_is_refused() {
        let header = |answers: u8| vec![0, 1, 0x80, 0, 0, 0, answers, 1, 0, 0, 0, 0];
        let pointing_at_itself = [header(0), vec![0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 1, 2, 3, 4]].concat();
        for (reply, cause) in [(vec![0], "malformed"), (pointing_at_itself, "malformed"), (header(4), "1024 records")] {
            assert!(decode(&reply, TYPE::A).is_err_and(|what| what.contains(cause)), "{reply:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(4000))]
        #[test]
        fn a_record_with_any_data_gives_at_most_one_answer(
            type_ in 1..70_u8,
            length in 0..24_u8,
            data in prop::collection::vec(prop_oneof![0..4_u8, any::<u8>()], 0..24),
        ) {
            let head = [0, 1, 0x80, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, type_, 0, 1, 0, 0, 0, 0, 0, length];
            let decoded = decode(&[&head[..], &data].concat(), u16::from(type_).into());
            prop_assert!(decoded.map_or(0, |decoded| decoded.answers.len()) <= 1);
        }
    }
}
