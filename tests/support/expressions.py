"""One pod, and expressions that are true of it. Kubernetes itself must find them true too."""

POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {
        "name": "web",
        "namespace": "shop",
        "labels": {"app": "web", "app.kubernetes.io/version": "1.10.2", "env": "dev"},
        "annotations": {
            "seen": "2026-06-10T09:00:00Z",
            "link": "https://user@example.com:8443/a%20b/c?x=1&x=2&y=",
            "address": "10.1.2.3",
            "empty": "",
        },
    },
    "spec": {
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "containers": [
            {
                "name": "main",
                "image": "example.com/web:2.4.1",
                "args": ["--port=80", "-v"],
                "env": [{"name": "MODE", "value": "hunter2"}, {"name": "BLANK"}],
                "ports": [{"containerPort": 80}, {"containerPort": 443}],
                "resources": {"limits": {"cpu": "250m", "memory": "1Gi"}},
                "readinessProbe": {"httpGet": {"path": "/", "port": 80}},
            },
            {"name": "proxy", "image": "example.com/proxy:1", "readinessProbe": {"tcpSocket": {"port": "admin"}}},
        ],
        "volumes": [{"name": "scratch", "emptyDir": {}}, {"name": "logs", "hostPath": {"path": "/var/log"}}],
    },
}

MAIN, LABELS, NOTES = "object.spec.containers[0]", "object.metadata.labels", "object.metadata.annotations"
PORTS = f"{MAIN}.ports.map(p, p.containerPort)"
MEMORY = f"quantity({MAIN}.resources.limits.memory)"

TRUE = [
    # The shape of JSON
    "object.kind == 'Pod' && object.apiVersion == 'v1' && object.metadata.namespace != ''",
    "!has(object.spec.hostNetwork) && !has(object.spec.initContainers) && !has(object.metadata.deletionTimestamp)",
    "object.spec.terminationGracePeriodSeconds == 0 && object.spec.automountServiceAccountToken == false",
    "has(object.spec.volumes[0].emptyDir) && !has(object.spec.volumes[1].emptyDir)",
    "object.spec.volumes.exists_one(v, v.?hostPath.?path.orValue('').startsWith('/var'))",
    f"{MAIN}.readinessProbe.httpGet.port == 80 && object.spec.containers[1].readinessProbe.tcpSocket.port == 'admin'",
    f"{MAIN}.env.exists(e, e.name == 'BLANK' && !has(e.value)) && {MAIN}.env[0].value.size() == 7",
    f"'app' in {LABELS} && !('team' in {LABELS}) && '-v' in {MAIN}.args && {NOTES}.empty == ''",
    f"{LABELS}.app in {LABELS}.map(key, {LABELS}[key]) && size({LABELS}) == 3",
    f"{LABELS}[?'team'].orValue('none') == 'none' && {LABELS}['app.kubernetes.io/version'] != ''",
    f"{MAIN}.resources == {{'limits': {MAIN}.resources.limits}} || has({MAIN}.resources.requests)",
    f"{MAIN} != object.spec.containers[1] && {MAIN} in object.spec.containers",
    # Values that travel through macros and optionals
    "object.spec.containers.filter(c, has(c.ports)).map(c, c.ports).all(ports, ports[1].containerPort == 443)",
    "(object.spec.containers + object.spec.?initContainers.orValue([])).all(c, c.image.contains('/'))",
    f"(has(object.spec.overhead) ? object.spec.containers[1] : {MAIN}).name == 'main'",
    f"[{MAIN}, object.spec.volumes[1]].exists(x, has(x.hostPath) && x.hostPath.path == '/var/log')",
    f"{{'first': {MAIN}}}.first.ports[0].containerPort == 80",
    "object.spec.containers.exists(object, object.name == 'proxy')",
    f"{MAIN}.?resources.optMap(r, r.limits.cpu).value() == '250m'",
    f"{MAIN}.?livenessProbe.or({MAIN}.?readinessProbe).value().httpGet.path == '/'",
    f"{LABELS}.all(key, value, key != value) && {MAIN}.ports.exists(i, p, i == 1 && p.containerPort == 443)",
    "object.spec.containers.transformList(i, c, c.name) == ['main', 'proxy']",
    f"{LABELS}.transformMap(key, value, key == 'app', value + '!') == {{'app': 'web!'}}",
    "object.spec.containers.transformMapEntry(i, c, {c.name: c.image})['proxy'].endsWith(':1')",
    "object.spec.containers.last().value().name == 'proxy'",
    # Numbers, text and time
    f"size(object.spec.containers) > 1.5 && {MAIN}.ports[0].containerPort < 80.5 && 2u >= 2",
    f"{MAIN}.image.split(':')[1].replace('.', '-').upperAscii().substring(2) == '4-1'",
    f"'%s/%d'.format([{MAIN}.name, 2]) == 'main/2' && {MAIN}.args.join(' ').indexOf('-v') == 10",
    f"timestamp({NOTES}.seen) + duration('90m') == timestamp('2026-06-10T12:30:00+02:00')",
    f"timestamp({NOTES}.seen).getHours('Europe/Berlin') == 11",
    rf"{MAIN}.image.matches(r':\d+(\.\d+){{2}}$')",
    # Kubernetes' own functions
    f"{PORTS}.isSorted() && {PORTS}.sum() == 523 && {PORTS}.min() == 80 && {PORTS}.max() == 443",
    f"{PORTS}.indexOf(443) == 1 && [1, 2, 1].lastIndexOf(1) == 2 && {PORTS}.indexOf(1) == -1",
    f"[timestamp({NOTES}.seen), timestamp('2020-01-01T00:00:00Z')].max() == timestamp({NOTES}.seen)",
    "[duration('1h'), duration('30m')].sum() == duration('90m')",
    f"sets.contains({PORTS}, [80]) && sets.intersects({PORTS}, [1, 443]) && sets.equivalent({PORTS}, [443, 80, 80])",
    f"{MAIN}.image.find('([0-9])[.]([0-9])') == '2.4' && {MAIN}.image.find('[(]z') == ''",
    f"{MAIN}.image.findAll('[0-9]') == ['2', '4', '1'] && {MAIN}.image.findAll('(?P<n>[0-9])', 2) == ['2', '4']",
    "'aaa'.findAll('^a') == ['a'] && 'axxb'.findAll('x*') == ['', 'xx', ''] && 'é1'.findAll('.', 0) == []",
    f"{NOTES}.exists(key, key.startsWith('li')) && {NOTES}.exists(key, value, value == '') && matches('é', '^.$')",
    "'é😀 matches'.matches ('matches$') &&\n {'matches': 'a'}.matches.matches('a') && !'a'.matches('b')",
    f"{MEMORY}.isGreaterThan(quantity('1G')) && {MEMORY}.isLessThan(quantity('1.1Gi'))",
    f"{MEMORY}.compareTo(quantity('1024Mi')) == 0 && {MEMORY} == quantity('1024Mi')",
    f"{MEMORY}.isInteger() && {MEMORY}.asInteger() == 1073741824 && {MEMORY}.sub(1).add(quantity('1')) == {MEMORY}",
    f"quantity({MAIN}.resources.limits.cpu).asApproximateFloat() < 1 && !quantity('250m').isInteger()",
    "isQuantity('1e3') && !isQuantity('1 Gi') && !isQuantity('200K') && sign(quantity('-1m')) == -1",
    f"isURL({NOTES}.link) && !isURL('../a') && url({NOTES}.link).getScheme() == 'https'",
    f"url({NOTES}.link).getHost() == 'example.com:8443' && url({NOTES}.link).getHostname() == 'example.com'",
    f"url({NOTES}.link).getPort() == '8443' && url({NOTES}.link).getEscapedPath() == '/a%20b/c'",
    f"url({NOTES}.link).getQuery() == {{'x': ['1', '2'], 'y': ['']}} && url('https://[::1]/').getHostname() == '::1'",
    f"isIP({NOTES}.address) && !isIP('010.1.2.3') && !isIP('::ffff:1.2.3.4') && ip({NOTES}.address).family() == 4",
    "ip('::1').isLoopback() && ip('0.0.0.0').isUnspecified() && ip('ff02::1').isLinkLocalMulticast()",
    "ip('169.254.0.1').isLinkLocalUnicast() && ip('10.0.0.1').isGlobalUnicast() && !ip('224.0.0.1').isGlobalUnicast()",
    "ip.isCanonical('2001:db8::1') && !ip.isCanonical('2001:DB8::1') && string(ip('2001:DB8::1')) == '2001:db8::1'",
    f"cidr('10.0.0.0/8').containsIP({NOTES}.address) && !cidr('10.0.0.0/8').containsIP(ip('::1'))",
    "cidr('10.0.0.0/8').containsCIDR('10.1.0.0/16') && !cidr('10.0.0.0/16').containsCIDR(cidr('10.0.0.0/8'))",
    "cidr('10.0.0.1/8').masked() == cidr('10.0.0.0/8') && cidr('10.0.0.1/8').ip() == ip('10.0.0.1')",
    "cidr('::/0').prefixLength() == 0 && isCIDR('10.0.0.0/8') && !isCIDR('10.0.0.0')",
    f"semver({LABELS}['app.kubernetes.io/version']).isGreaterThan(semver('1.9.0')) && semver('3.2.1').minor() == 2",
    "semver('1.0.0-rc.2').isLessThan(semver('1.0.0-rc.10')) && semver('1.0.0-rc.10').isLessThan(semver('1.0.0'))",
    "isSemver('v1.02', true) && !isSemver('v1.2.0') && semver('v1.02', true) == semver('1.2.0')",
    "!format.dns1123Label().validate(object.metadata.name).hasValue()",
    "format.named('dns1035Label').value().validate('1a').value().size() > 0 && !format.named('none').hasValue()",
    "!format.qualifiedName().validate('example.com/a').hasValue() && format.uuid().validate('a').hasValue()",
    "!format.dns1123SubdomainPrefix().validate('a.b-').hasValue() && format.date().validate('2026-02-30').hasValue()",
]

# The sandbox's Kubernetes does not admit these list functions yet.
TRUE_IN_LATER_VERSIONS = [
    "object.spec.containers.sortBy(c, c.image)[0].name == 'proxy'",
    f"[{PORTS}, [80]].flatten().distinct().reverse().slice(0, 1) == [443] && lists.range(2) == [0, 1]",
]
