// An identity provider on loopback, which tests/support/provider.py starts and describes.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const { lifetime, roles, scope, clients } = JSON.parse(process.argv[2]);
const HOUR = 3600;
const tokenRequests = [];

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(issuer, {
  clients,
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  cookies: { keys: [randomUUID()] },
  scopes: ["openid", "offline_access", ...scope.split(" ")],
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: true },
    clientCredentials: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({ scope, audience, accessTokenFormat: "jwt" }),
    },
  },
  findAccount: (_, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
  extraTokenClaims: (_, token) => ({ roles: roles[token.accountId ?? token.clientId] ?? [] }),
  issueRefreshToken: (_, client) => client.grantTypeAllowed("refresh_token"),
  rotateRefreshToken: true,
  ttl: {
    AccessToken: lifetime,
    ClientCredentials: lifetime,
    Grant: HOUR,
    IdToken: HOUR,
    Interaction: HOUR,
    RefreshToken: HOUR,
    Session: HOUR,
  },
});

const noteTokenRequest = (context, error) =>
  tokenRequests.push({ grant_type: context.oidc?.params?.grant_type, error: error?.error ?? null });
provider.on("grant.success", noteTokenRequest).on("grant.error", noteTokenRequest);

// Stands in for the login form and the consent page: the person agrees to all that the client asked for.
async function answerAs(person, request, response) {
  if (!person) return provider.interactionFinished(request, response, { error: "access_denied" });
  const { params } = await provider.interactionDetails(request, response);
  const grant = new provider.Grant({ accountId: person, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  for (const resource of [params.resource ?? []].flat()) grant.addResourceScope(resource, params.scope);
  const result = { login: { accountId: person }, consent: { grantId: await grant.save() } };
  return provider.interactionFinished(request, response, result);
}

const handle = provider.callback();
server.on("request", (request, response) => {
  const url = new URL(request.url, issuer);
  if (url.pathname === "/token-requests") return response.end(JSON.stringify(tokenRequests));
  if (url.pathname.startsWith("/interaction/")) {
    const answered = answerAs(url.searchParams.get("person"), request, response);
    return answered.catch((error) => response.writeHead(400).end(String(error)));
  }
  if (url.pathname === "/auth" && !url.searchParams.get("scope")) {
    // RFC 6749 lets a provider use a default scope when the client names none.
    url.searchParams.set("scope", scope);
    request.url = url.pathname + url.search;
  }
  return handle(request, response);
});

// The provider ends with the test's process, even if that one is killed.
process.stdin.on("end", () => process.exit()).resume();
console.log(`issuer ${issuer}`);
