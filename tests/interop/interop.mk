# Rascal is fetched only for a run of its test, so that building the tests needs no npm.
run-tests: $(if $(filter %/rascal_test,$(TESTS)),$(BUILD)/rascal/installed)

$(BUILD)/rascal/installed:
	mkdir -p $(@D)
	npm install --prefix $(@D) --silent --no-audit --no-fund --ignore-scripts --no-package-lock \
		rascal@21.0.1 amqplib@0.10.9
	touch $@
