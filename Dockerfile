FROM node:22-bookworm-slim AS build
WORKDIR /src
COPY package.json package-lock.json .npmrc ./
# Native modules come prebuilt, and the package's own script would build before its source is here.
RUN npm ci --ignore-scripts --no-audit --no-fund
COPY . .
RUN node scripts/build.mjs && npm prune --omit=dev --ignore-scripts --no-audit --no-fund

FROM node:22-bookworm-slim
WORKDIR /opt/weftlog
COPY --from=build /src/package.json /src/LICENSE ./
COPY --from=build /src/node_modules node_modules
COPY --from=build /src/dist dist
COPY --from=build /src/examples/data examples/data
RUN ln -s /opt/weftlog/dist/apps/cli/main.js /usr/local/bin/weftlog && install -d -o node -g node /data
USER node
ENV WEFTLOG_DATA=/data WEFTLOG_HOST=0.0.0.0
VOLUME /data
EXPOSE 4620
ENTRYPOINT ["weftlog"]
CMD ["serve"]
