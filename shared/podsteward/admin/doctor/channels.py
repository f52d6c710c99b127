"""Whether the notifier could send to each channel. Nothing is sent."""

from concurrent.futures import ThreadPoolExecutor

from podsteward.admin.doctor.findings import Finding, Hop, Severity, aws_fix
from podsteward.clients.aws.session import Aws, failure_kind
from podsteward.clients.channels import sender_for
from podsteward.controllers.notifier import CHANNELS_AT_ONCE
from podsteward.model.channels import Channel
from podsteward.model.errors import ExternalError
from podsteward.runtime.settings import StackSettings
from podsteward.store.channels import ChannelRepository


def check_channels(repository: ChannelRepository, aws: Aws, settings: StackSettings) -> str | list[Finding]:
    channels, states = repository.load_all(), repository.states()

    def check(name: str, channel: Channel | str) -> Finding:
        if isinstance(channel, str):
            return Finding(Hop.CHANNELS, Severity.FAILED, f"channel/{name} does not load: {channel}", "apply it again")
        try:
            sender_for(channel, aws, settings.webhook_hosts).check()
        except ExternalError as error:
            return Finding(Hop.CHANNELS, Severity.FAILED, f"channel/{name}: {error}", _fix(channel, error))
        if name in states and (last := states[name].value.error):
            fix = "if that is mended, the next message clears this"
            return Finding(Hop.CHANNELS, Severity.WARNING, f"channel/{name} took no message last time: {last}", fix)
        return Finding(Hop.CHANNELS, Severity.OK, f"channel/{name} may use {channel.target}")

    with ThreadPoolExecutor(CHANNELS_AT_ONCE) as pool:
        return list(pool.map(check, channels, channels.values())) or "no channel is stored"


def _fix(channel: Channel, error: ExternalError) -> str:
    if channel.topic:
        if failure_kind(error) == "denied":
            return "use a topic whose name starts with podsteward-, or allow the notifier's role in the topic's policy"
        return aws_fix("sns:Publish", "create the topic in the stack's region, or correct the channel")(error)
    if failure_kind(error) in ("denied", "unreachable"):
        return aws_fix("ssm:GetParameter" if channel.parameter else "secretsmanager:GetSecretValue")(error)
    if channel.parameter:
        return f"run `aws ssm put-parameter --name {channel.parameter} --type SecureString --overwrite --value URL`"
    return f"store the URL as the whole text of the secret {channel.secret}"
