"""A whole provider, for the cloud in cloud.py."""

import argparse
import json
import os
import signal
import socket
import sqlite3
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import grpc
from cloud import Cloud, CloudError, Server, transaction
from google.protobuf.duration_pb2 import Duration
from millwright.actuator.v1 import actuator_pb2 as pb
from millwright.actuator.v1 import actuator_pb2_grpc as rpc

KIND = "SQLiteMachineProviderConfig"
# What each field that the provider reads must be.
REQUIRED = {"instanceType": "a type, such as small", "credentialsSecret": "a Secret's name"}
FIELDS = {name.lower(): name for name in ["apiVersion", "kind", "metadata", *REQUIRED]}

# For each of the cloud's codes: what the controller should make of it, and what to tell the user.
ERRORS = {
    "WrongPassword": (pb.ERROR_KIND_NOT_AUTHORISED, "the Secret's password is missing or wrong"),
    "NoSuchType": (pb.ERROR_KIND_INVALID_SPEC, "the instance type must be small or large"),
}


def as_error(error: CloudError) -> pb.Error:
    kind, message = ERRORS.get(str(error), (pb.ERROR_KIND_UNAVAILABLE, "the cloud failed"))
    return pb.Error(kind=kind, code=str(error), message=message)


def read_spec(text: str) -> tuple[dict[str, str], list[pb.Problem]]:
    """The fields that are sound, by their proper names, and all that is wrong with the spec."""
    try:
        written = json.loads(text)
    except (ValueError, RecursionError):
        written = None
    if not isinstance(written, dict):
        return {}, [pb.Problem(message="must be a JSON object", severity=pb.SEVERITY_ERROR)]
    spec, problems = {}, []
    for key, value in written.items():
        if key.lower() not in FIELDS:
            problem = pb.Problem(path=key, message="unknown field", severity=pb.SEVERITY_WARNING)
            problems.append(problem)
        elif value and isinstance(value, str):
            spec[FIELDS[key.lower()]] = value
    for field, wanted in REQUIRED.items():
        if field not in spec:
            message = f"must be {wanted}"
            problems.append(pb.Problem(path=field, message=message, severity=pb.SEVERITY_ERROR))
    return spec, problems


def instance(server: Server) -> pb.Instance:
    state = pb.INSTANCE_STATE_RUNNING
    return pb.Instance(state=state, provider_id=f"sqlite://{server.id}", setup_complete=True)


def find(cloud: Cloud, machine: pb.Machine, scope: pb.Scope) -> list[Server]:
    """The Machine's servers, and first the one with its provider ID."""

    def has_its_id(server: Server) -> bool:
        return instance(server).provider_id == machine.provider_id

    def is_ours(server: Server) -> bool:
        is_copy = server.made_as not in (None, server.id)
        is_named = (server.cluster, server.name) == (scope.context.cluster_id, machine.name)
        is_restored = is_named and has_its_id(server)
        is_inherited = is_named and not server.uid and not machine.provider_id
        return (server.uid == machine.uid or is_restored or is_inherited) and not is_copy

    servers = filter(is_ours, cloud.search(machine.uid, machine.name))
    return sorted(servers, key=has_its_id, reverse=True)


def adopt(cloud: Cloud, server: Server, machine: pb.Machine) -> pb.Instance:
    if server.uid != machine.uid:
        cloud.tag(server, machine.uid)
    return instance(server)


class Provider(rpc.ActuatorServicer):
    """Any other exception means "outcome unknown" to the controller, as it should."""

    def __init__(self, database: str) -> None:
        self.database = database

    def cloud(self, scope: pb.Scope) -> Cloud:
        secrets = [it for it in scope.secrets if it.purpose == pb.SECRET_PURPOSE_CREDENTIALS]
        return Cloud(self.database, secrets[0].data.get("password", b"") if secrets else b"")

    def Describe(self, request: pb.DescribeRequest, context: object) -> pb.DescribeResponse:
        return pb.DescribeResponse(
            name="sqlite",
            version="2",
            kinds=[KIND],
            optional_calls=[pb.OPTIONAL_CALL_CHECK],
            visibility_window=Duration(seconds=0),
            create_is_repeatable=True,
        )

    def Validate(self, request: pb.ValidateRequest, context: object) -> pb.ValidateResponse:
        spec, problems = read_spec(request.spec_json)
        reply = pb.ValidateResponse(problems=problems, defaulted_spec_json=json.dumps(spec))
        if name := spec.get("credentialsSecret"):
            reply.secrets.add(name=name, purpose=pb.SECRET_PURPOSE_CREDENTIALS)
        return reply

    def Check(self, request: pb.CheckRequest, context: object) -> pb.CheckResponse:
        cloud, reply = self.cloud(request.scope), pb.CheckResponse()
        spec, problems = read_spec(request.scope.spec_json)
        for it in problems:
            verdict = pb.VERDICT_FAILED if it.severity == pb.SEVERITY_ERROR else pb.VERDICT_WARNING
            reply.findings.add(path=it.path, message=it.message, verdict=verdict)
        field = "credentialsSecret"
        try:
            cloud.sign_in()
            reply.findings.add(path=field, message="it signs in", verdict=pb.VERDICT_PASSED)
            field = "instanceType"
            if field in spec:
                cloud.require_type(spec[field])
                reply.findings.add(path=field, message="it exists", verdict=pb.VERDICT_PASSED)
        except CloudError as failure:
            error = as_error(failure)
            if error.kind != pb.ERROR_KIND_UNAVAILABLE:
                reply.findings.add(path=field, message=error.message, verdict=pb.VERDICT_FAILED)
            if error.kind != pb.ERROR_KIND_INVALID_SPEC:
                reply.error.CopyFrom(error)
        return reply

    def Create(self, request: pb.CreateRequest, context: object) -> pb.CreateResponse:
        def refuse(kind: pb.ErrorKind, message: str) -> pb.CreateResponse:
            return pb.CreateResponse(error=pb.Error(kind=kind, message=message, nothing_made=True))

        cloud, machine, scope = self.cloud(request.scope), request.machine, request.scope
        spec, problems = read_spec(scope.spec_json)
        errors = [f"{it.path}: {it.message}" for it in problems if it.severity == pb.SEVERITY_ERROR]
        if errors:
            return refuse(pb.ERROR_KIND_INVALID_SPEC, "; ".join(errors))
        try:
            if servers := find(cloud, machine, scope):
                return pb.CreateResponse(instance=adopt(cloud, servers[0], machine))
            if time.time_ns() > request.attempt.not_after.ToNanoseconds():
                return refuse(pb.ERROR_KIND_UNAVAILABLE, "the attempt has expired")
            # The ID serves as the idempotency token, so two creates at once make one server.
            token = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{machine.uid}/{request.attempt.number}"))
            cluster = scope.context.cluster_id
            server = Server(token, spec["instanceType"], cluster, machine.name, machine.uid, token)
            cloud.launch(server)
            return pb.CreateResponse(instance=instance(server))
        except CloudError as error:
            return pb.CreateResponse(error=as_error(error))

    def Exists(self, request: pb.ExistsRequest, context: object) -> pb.ExistsResponse:
        try:
            if servers := find(self.cloud(request.scope), request.machine, request.scope):
                return pb.ExistsResponse(instance=instance(servers[0]))
            return pb.ExistsResponse(absent=pb.Absent())
        except CloudError as error:
            return pb.ExistsResponse(error=as_error(error))

    def Update(self, request: pb.UpdateRequest, context: object) -> pb.UpdateResponse:
        cloud, machine = self.cloud(request.scope), request.machine
        try:
            if not (servers := find(cloud, machine, request.scope)):
                return pb.UpdateResponse(absent=pb.Absent())
            for duplicate in servers[1:]:
                if duplicate.uid == machine.uid:
                    cloud.remove(duplicate)
            return pb.UpdateResponse(instance=adopt(cloud, servers[0], machine))
        except CloudError as error:
            return pb.UpdateResponse(error=as_error(error))

    def Delete(self, request: pb.DeleteRequest, context: object) -> pb.DeleteResponse:
        cloud = self.cloud(request.scope)
        try:
            for server in find(cloud, request.machine, request.scope):
                cloud.remove(server)
            return pb.DeleteResponse(gone=pb.Gone())
        except CloudError as error:
            return pb.DeleteResponse(error=as_error(error))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", choices=["serve"])
    parser.add_argument("--listen", required=True, metavar="unix:///PATH")
    parser.add_argument("--database", required=True, metavar="FILE", help="made if it is missing")
    flags = parser.parse_args()
    if not flags.listen.startswith("unix:///"):
        parser.error("--listen: must be unix:///PATH, since this provider has no TLS")
    # gRPC replaces a stale socket, as it should, but would also take over one that is in use.
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(flags.listen.removeprefix("unix://")) == 0:
            parser.error("--listen: another process is serving on this socket")

    os.umask(0o177)
    try:
        with transaction(flags.database):
            provider = Provider(flags.database)
    except sqlite3.Error as error:
        parser.error(f"--database {flags.database}: {error}")
    server = grpc.server(ThreadPoolExecutor(max_workers=64))
    rpc.add_ActuatorServicer_to_server(provider, server)  # type: ignore[no-untyped-call]
    server.add_insecure_port(flags.listen)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: server.stop(grace=30))
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
